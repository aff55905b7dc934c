package files

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/export"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/text"
	"github.com/cleave/cleave/internal/text/tokenizer"
	"github.com/cleave/cleave/models"
)

// A Quantization is a checkpoint to write.
type Quantization struct {
	// Model and Tokenizer name repositories, and To is a folder that is missing or empty.
	Model, Tokenizer, To string
	Precision            weights.Precision
	Pool                 cpukernels.Options
	Progress             func(task string, done, total int64)
}

// Write downloads the model and quantizes it.
func (q Quantization) Write(ctx context.Context) error {
	if err := export.CheckDir(q.To); err != nil { // before any download
		return err
	}
	repo, err := Open(ctx, q.Model, q.Progress)
	if err != nil {
		return err
	}
	if described, err := repo.Describe(ctx, q.Precision); err != nil {
		return err
	} else if described.Quantized && described.Bulk != cpukernels.FP8 && described.Bulk != cpukernels.FP4 {
		return fmt.Errorf("model %s is already quantized, and quantizing it again is %w", q.Model, models.ErrUnsupported)
	}
	job := export.Job{
		From: repo.Dir(), To: q.To, Precision: q.Precision,
		Progress: func(done, total int64) { q.Progress("quantizing", done, total) }, Warn: q.Pool.Warn,
	}
	if job.Files, err = repo.fetchCompanions(ctx, q.Tokenizer); err != nil {
		return err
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

// tokenizerFiles are those that transformers may read beside the ones that cleave does.
var tokenizerFiles = []string{"vocab.json", "merges.txt", "tokenizer.model", "chat_template.jinja", "chat_template.json"}

// fetchCompanions returns, by name, the paths of the files that go with a model's weights.
func (r *Repository) fetchCompanions(ctx context.Context, tokenizerName string) (map[string]string, error) {
	paths := map[string]string{}
	if path, err := r.fetchOne(ctx, "generation_config.json"); err != nil {
		return nil, err
	} else if path != "" {
		paths["generation_config.json"] = path
	}
	source, err := r.tokenizerSource(ctx, tokenizerName)
	if err != nil {
		return nil, err
	}
	needed := tokenizer.Files(source.List())
	if len(needed) == 0 && source != r {
		return nil, source.explain(fmt.Errorf("%s: %w", source.Name, text.ErrNoTokenizer))
	}
	names := slices.DeleteFunc(slices.Clone(source.List()), func(name string) bool {
		return name == "config.json" || !slices.Contains(needed, name) && !slices.Contains(tokenizerFiles, name)
	})
	for _, name := range names {
		paths[name] = filepath.Join(source.Dir(), name)
	}
	return paths, source.Fetch(ctx, names...)
}
