package cleave_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

var calibrationText = strings.Repeat("The quick brown fox, 12 of them, jumped over a lazy dog! What else could it do? ", 6)

func TestCalibratingOnATextBringsItsScoresCloserToTheOriginals(t *testing.T) {
	options := cleave.Options{Tokenizer: tinyTokenizerDir, Warn: func(string) {}}
	tokenizer, err := cleave.OpenTokenizer(t.Context(), tinyTokenizerDir, cleave.Options{})
	if err != nil {
		t.Fatal(err)
	}
	ids, _ := tokenizer.Encode(calibrationText)
	ids = ids[:90]
	var plainErrors, calibratedErrors float64
	for _, name := range []string{"llama-gqa", "gpt2", "falcon-gqa", "phi3", "qwen3-moe", "deepseek-v3", "qwen3_5", "gemma4-e", "nemotron-h"} {
		plain, calibrated := t.TempDir(), t.TempDir()
		if err := cleave.Quantize(t.Context(), caseDir(name), plain, options); err != nil {
			t.Fatal(err)
		}
		if err := cleave.QuantizeCalibrated(t.Context(), caseDir(name), calibrated, calibrationText, options); err != nil {
			t.Fatal(name, err)
		}
		exact := scoreOnce(t, caseDir(name), cleave.Options{DType: "fp32"}, ids)
		before := testmodel.Answers{}.RMS(scoreOnce(t, plain, cleave.Options{}, ids), exact)
		after := testmodel.Answers{}.RMS(scoreOnce(t, calibrated, cleave.Options{Ranks: 3}, ids), exact)
		if plainErrors, calibratedErrors = plainErrors+before, calibratedErrors+after; after > 1.25*before {
			t.Errorf("%s: the error rises from %v to %v", name, before, after)
		}
	}
	if calibratedErrors > 0.85*plainErrors {
		t.Errorf("the errors only go from %v to %v", plainErrors, calibratedErrors)
	}
}

// Without the key, cleave reads the checkpoint as it does those of other tools, which are held to transformers.
func TestShortGridsGiveTheBitsOfPlainOnesInLessMemory(t *testing.T) {
	for i, name := range []string{"llama-gqa", "gpt2", "falcon-gqa", "mixtral", "gpt-oss"} {
		dir, ids := t.TempDir(), testmodel.ReadAnswers(t, caseDir(name)).IDs[:40]
		options := cleave.Options{Tokenizer: tinyTokenizerDir, Symmetric: i == 2, Warn: func(string) {}}
		if err := cleave.QuantizeCalibrated(t.Context(), caseDir(name), dir, calibrationText, options); err != nil {
			t.Fatal(name, err)
		}
		measure := func() ([]float32, int64) {
			options := cleave.Options{Ranks: 1 + i%3, Threads: 1}
			plan, err := cleave.PlanModel(t.Context(), dir, options)
			if err != nil {
				t.Fatal(name, err)
			}
			return scoreOnce(t, dir, options, ids), plan.Ranks[0].WeightBytes
		}
		got, short := measure()
		path := filepath.Join(dir, "config.json")
		config, _ := os.ReadFile(path)
		if err := os.WriteFile(path, bytes.Replace(config, []byte(`"calibrated": true`), []byte(`"calibrated": false`), 1), 0o644); err != nil {
			t.Fatal(err)
		}
		if want, plain := measure(); !slices.Equal(got, want) || short >= plain {
			t.Errorf("%s differs by %g, and takes %d bytes in place of %d", name, testmodel.MaxError(got, want), short, plain)
		}
	}
}

func TestCalibrationGivesTheSameFileOnAnyNumberOfThreads(t *testing.T) {
	var files [2][]byte
	for i := range files {
		out := t.TempDir()
		err := cleave.QuantizeCalibrated(t.Context(), caseDir("llama-gqa"), out, calibrationText, cleave.Options{Tokenizer: tinyTokenizerDir, Threads: 1 + 2*i, DType: "int8"})
		if err != nil {
			t.Fatal(err)
		}
		files[i], _ = os.ReadFile(filepath.Join(out, "model.safetensors"))
	}
	if len(files[0]) == 0 || !slices.Equal(files[0], files[1]) {
		t.Error("the files differ")
	}
}

func TestADecoderWithoutAHeadIsCalibratedOnTheTextAlone(t *testing.T) {
	out := t.TempDir()
	if err := cleave.QuantizeCalibrated(t.Context(), "testdata/encoders/models/qwen3", out, calibrationText, cleave.Options{Tokenizer: tinyTokenizerDir}); err != nil {
		t.Fatal(err)
	}
	open(t, out, cleave.Options{})
}

func TestCalibrationNeedsATokenizerAndSomeText(t *testing.T) {
	for _, c := range []struct{ tokenizer, text, want string }{{"", calibrationText, "no tokenizer"}, {tinyTokenizerDir, "", "has 0 tokens"}} {
		out := filepath.Join(t.TempDir(), "out")
		err := cleave.QuantizeCalibrated(t.Context(), caseDir("llama-gqa"), out, c.text, cleave.Options{Tokenizer: c.tokenizer})
		if _, missing := os.Stat(out); err == nil || !strings.Contains(err.Error(), c.want) || missing == nil {
			t.Errorf("got %v, want %q and no folder", err, c.want)
		}
	}
}
