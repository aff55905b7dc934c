package files

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/export"
	"github.com/cleave/cleave/internal/files/gguf"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/text"
	"github.com/cleave/cleave/internal/text/chat"
	"github.com/cleave/cleave/internal/text/tokenizer"
	"github.com/cleave/cleave/models"
	"github.com/cleave/cleave/models/graph"
)

// A Quantization is a checkpoint to write.
type Quantization struct {
	// Model and Tokenizer name repositories, and To is a folder that is missing or empty.
	Model, Tokenizer, To string
	Precision            weights.Precision
	Pool                 cpukernels.Options
	Progress             func(task string, done, total int64)
	// Calibrate, if set, is given the Text as ids.
	Text      string
	Calibrate func(model *weights.Model, pool *cpukernels.Pool, text export.Text, prepared func(share float64)) (export.Calibration, error)
}

// Write downloads the model and quantizes it.
func (q Quantization) Write(ctx context.Context) error {
	if err := export.CheckDir(q.To); err != nil { // before any download
		return err
	}
	repo, err := Open(ctx, q.Model, Hooks{Progress: q.Progress, Warn: q.Pool.Warn})
	if err != nil {
		return err
	}
	described, err := repo.Describe(ctx, q.Precision)
	if err != nil {
		return err
	}
	defer described.Close()
	if described.Quantized && described.Bulk != cpukernels.FP8 && described.Bulk != cpukernels.FP4 {
		return fmt.Errorf("model %s is already quantized, and quantizing it again is %w", q.Model, models.ErrUnsupported)
	}
	job := export.Job{
		From: repo.Path(), To: q.To, Precision: q.Precision,
		Progress: func(done, total int64) { q.Progress("quantizing", done, total) }, Warn: q.Pool.Warn,
	}
	if job.Files, err = repo.fetchCompanions(ctx, q.Tokenizer); err != nil {
		return err
	}
	if described.Pooled || described.Graph.Gives != graph.GivesLogits {
		if err := repo.addPoolingFiles(ctx, job.Files); err != nil {
			return err
		}
	}
	if q.Calibrate != nil && described.Graph.Bidirectional() {
		return fmt.Errorf("calibrating an encoder is %w", models.ErrUnsupported)
	} else if q.Calibrate != nil {
		windows, err := q.calibrationWindows(ctx, repo, described.Graph)
		if err != nil {
			return err
		}
		job.Calibrate = func(model *weights.Model, prepared func(float64)) (export.Calibration, error) {
			return q.Calibrate(model, job.Pool, windows, prepared)
		}
	}
	if err := repo.FetchWeights(ctx, source.Model); err != nil {
		return err
	}
	if job.Pool, err = cpukernels.New(q.Pool); err != nil {
		return err
	}
	defer job.Pool.Close()
	return job.Run(ctx)
}

func (r *Repository) addPoolingFiles(ctx context.Context, files map[string][]byte) error {
	settings, err := r.ReadPooling(ctx)
	if errors.Is(err, models.ErrUnsupported) { // the copy then refuses to embed, as the original does
		err = nil
	}
	for i := 0; i < len(settings.Files) && err == nil; i++ {
		files[settings.Files[i]], err = os.ReadFile(filepath.Join(r.Dir(), settings.Files[i]))
	}
	return err
}

// otherTokenizerFiles are those that transformers may read beside the ones that cleave does.
var otherTokenizerFiles = []string{"vocab.json", "merges.txt", "vocab.txt", "tokenizer.model", "chat_template.jinja", "chat_template.json"}

// fetchCompanions returns, by name, the contents of the files that go with a model's weights.
func (r *Repository) fetchCompanions(ctx context.Context, tokenizerName string) (map[string][]byte, error) {
	source, err := r.tokenizerSource(ctx, tokenizerName)
	if err != nil {
		return nil, err
	}
	files, err := source.tokenizerFiles(ctx)
	if errors.Is(err, text.ErrNoTokenizer) && source == r {
		files = map[string][]byte{}
	} else if err != nil {
		return nil, err
	}
	if r.gguf != "" {
		return files, r.readGGUF(ctx, func(m gguf.Metadata) (err error) {
			files[generationFile], err = json.Marshal(generationOf(m))
			return err
		})
	}
	for _, name := range append(r.adapterFiles(), generationFile) {
		path, err := r.fetchOne(ctx, name)
		if err == nil && path != "" {
			files[name], err = os.ReadFile(path)
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (r *Repository) tokenizerFiles(ctx context.Context) (files map[string][]byte, err error) {
	if r.gguf != "" {
		err = r.readGGUF(ctx, func(m gguf.Metadata) error {
			files, err = tokenizerFilesOf(m)
			if template := gguf.Get(m, chat.GGUFToolsKey, ""); err == nil && template != "" {
				files[chat.ToolsFile] = []byte(template)
			}
			return err
		})
		return files, err
	}
	needed := tokenizer.Files(r.List())
	if len(needed) == 0 {
		return nil, r.explain(fmt.Errorf("%s: %w", r.Name, text.ErrNoTokenizer))
	}
	names := slices.DeleteFunc(r.List(), func(name string) bool {
		return name == "config.json" || !slices.Contains(needed, name) && !slices.Contains(otherTokenizerFiles, name)
	})
	// This one lies in a subfolder, and only a repository of the Hub lists those.
	if _, err := os.Stat(filepath.Join(r.Dir(), chat.ToolsFile)); err == nil || slices.Contains(r.Tree(), chat.ToolsFile) {
		names = append(names, chat.ToolsFile)
	}
	files, err = map[string][]byte{}, r.Fetch(ctx, names...)
	for i := 0; i < len(names) && err == nil; i++ {
		files[names[i]], err = os.ReadFile(filepath.Join(r.Dir(), names[i]))
	}
	return files, err
}
