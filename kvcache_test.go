package cleave_test

import (
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testcuda"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

func TestConformanceWithAnInt8Cache(t *testing.T) {
	for _, name := range []string{"llama-gqa", "mistral-window", "bloom", "gptj", "deepseek-v3", "gemma4-e", "gpt-oss", "qwen3_5"} {
		t.Run(name, func(t *testing.T) {
			dir, options := caseDir(name), cleave.Options{DType: "fp32", KVDType: "int8", Ranks: 1, Threads: 1}
			want, model := testmodel.ReadAnswers(t, dir), open(t, dir, options)
			got := score(t, model, want.IDs)
			if off := want.RMS(got, want.Logprobs); off > want.MaxRMSError["int8"] || off == 0 {
				t.Errorf("error %v, want up to %v", off, want.MaxRMSError["int8"])
			}
			if options.Ranks, options.Threads, options.Deterministic = 3, 2, true; !sameBits(scoreOnce(t, dir, options, want.IDs), got) {
				t.Error("a deterministic plan differs from a lone rank")
			}
			decoded := generate(t, model, cleave.Prompt{IDs: want.PromptIDs}, cleave.Decoding{MaxNewTokens: 70, IgnoreEOS: true})
			prefilled := scoreOnce(t, dir, options, append(decoded.PromptIDs, decoded.IDs...))
			if !sameBits(decoded.Logprobs, prefilled[len(prefilled)-len(decoded.IDs):]) {
				t.Error("decode and prefill give other bits")
			}
		})
	}
}

func TestAnInt8CacheHasAByteANumberAndAScaleAHead(t *testing.T) {
	quantized := t.TempDir() // such a checkpoint brings its own precision
	must(t, cleave.Quantize(t.Context(), conformanceDir+"llama-gqa", quantized, cleave.Options{DType: "int8"}))
	for dir, want := range map[string]int64{"bench/shapes/tinyllama": 22 * 4 * 2 * (64 + 4), quantized: 2 * 2 * 2 * (16 + 4)} {
		plan, err := cleave.PlanModel(t.Context(), dir, cleave.Options{KVDType: "int8", Ranks: 1})
		if must(t, err); plan.Ranks[0].KVBytesPerToken != want {
			t.Errorf("%s: %d bytes a token, want %d", dir, plan.Ranks[0].KVBytesPerToken, want)
		}
	}
}

func TestKVDTypesThatCannotBeHadAreRefused(t *testing.T) {
	for options, kind := range map[*cleave.Options]error{{KVDType: "int4"}: cleave.ErrInvalidOption, {KVDType: "int8", Device: "cuda"}: cleave.ErrUnsupported} {
		if _, err := cleave.Open(t.Context(), conformanceDir+"llama-gqa", *options); !errors.Is(err, kind) || !strings.Contains(err.Error(), "KV") {
			t.Errorf("%s on %q: got %v", options.KVDType, options.Device, err)
		}
	}
}

// Scaling one matrix up by a power of two and its partner down leaves the model the same.
func TestKeysAndValuesPastFP16AreRightOrAnErrorThatNamesTheCache(t *testing.T) {
	const dir, layer = conformanceDir + "llama-gqa", "model.layers.1.self_attn."
	want := testmodel.ReadAnswers(t, dir)
	for large, small := range map[string]string{"k_proj": "q_proj", "v_proj": "o_proj"} {
		weights := readTensors(t, dir)
		for name, factor := range map[string]float32{large: 0x1p20, small: 0x1p-20} {
			for data := weights[layer+name+".weight"].Data; len(data) > 0; data = data[2:] {
				scaled := math.Float32frombits(uint32(binary.LittleEndian.Uint16(data))<<16) * factor
				binary.LittleEndian.PutUint16(data, uint16(math.Float32bits(scaled)>>16))
			}
		}
		scaled := weights.save(t, dir)
		for _, options := range []cleave.Options{{DType: "fp32"}, {KVDType: "int8"}} {
			if off := want.RMS(scoreOnce(t, scaled, options, want.IDs), want.Logprobs); !(off <= want.MaxRMSError["int8"]) {
				t.Errorf("a large %s in %s%s is off by %v", large, options.DType, options.KVDType, off)
			}
		}
		for _, device := range []string{"cpu", "cuda"} {
			t.Run(large+"/"+device, func(t *testing.T) {
				if device == "cuda" {
					testcuda.Use(t)
				}
				_, err := open(t, scaled, cleave.Options{Device: device}).Score(t.Context(), cleave.Prompt{IDs: want.IDs})
				if err == nil || !strings.Contains(err.Error(), "fp16 KV cache") {
					t.Errorf("got %v", err)
				}
			})
		}
	}
}
