package cleave

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/export"
	"github.com/cleave/cleave/internal/job/rank"
	"github.com/cleave/cleave/internal/job/topology"
	"github.com/cleave/cleave/internal/text/tokenizer"
)

// Quantize writes a model and its tokenizer to dir as a compressed-tensors checkpoint, which
// transformers loads too. Options.DType is "int8" or, by default, "int4". The folder has to be
// missing or empty, and stays so unless the whole checkpoint is written.
func Quantize(ctx context.Context, model, dir string, options Options) error {
	precision, err := options.check()
	if err != nil {
		return err
	}
	switch {
	case dir == "":
		return fmt.Errorf("%w: the output folder has no name", ErrInvalidOption)
	case options.RandomWeights:
		return fmt.Errorf("%w: random weights cannot be written", ErrInvalidOption)
	case precision.DType == "auto":
		precision.DType = "int4"
	case precision.DType != "int8" && precision.DType != "int4":
		return fmt.Errorf("%w: dtype %s: want int8 or int4", ErrInvalidOption, precision.DType)
	}
	if err := export.CheckDir(dir); err != nil { // before any download
		return err
	}
	repo, err := openRepository(ctx, model, options)
	if err != nil {
		return err
	}
	if described, err := repo.describe(ctx, precision); err != nil {
		return err
	} else if described.Quantized {
		return fmt.Errorf("model %s is already quantized, and quantizing it again is %w", repo.name, ErrUnsupported)
	}
	job := export.Job{
		From: repo.Dir(), To: dir, Precision: precision,
		Progress: func(done, total int64) { options.progress("quantizing", done, total) }, Warn: options.warn,
	}
	if job.Files, err = repo.fetchCompanions(ctx); err != nil {
		return err
	}
	if err := repo.fetchWeights(ctx); err != nil {
		return err
	}
	machine, err := topology.Read()
	if err != nil {
		return err
	}
	threads := rank.Places(machine, 1, options.Threads)[0].Threads
	if job.Pool, err = cpukernels.New(cpukernels.Options{Kernels: options.Kernels, Threads: threads, Warn: options.warn}); err != nil {
		return err
	}
	defer job.Pool.Close()
	return job.Run(ctx)
}

// tokenizerFiles are those that transformers may read beside the ones that cleave does.
var tokenizerFiles = []string{"vocab.json", "merges.txt", "tokenizer.model", "chat_template.jinja", "chat_template.json"}

// fetchCompanions returns, by name, the paths of the files that go with a model's weights.
func (r *repository) fetchCompanions(ctx context.Context) (map[string]string, error) {
	paths := map[string]string{}
	if path, err := r.fetchOne(ctx, "generation_config.json"); err != nil {
		return nil, err
	} else if path != "" {
		paths["generation_config.json"] = path
	}
	source := r
	if name := cmp.Or(r.options.Tokenizer, r.name); name != r.name {
		var err error
		if source, err = openRepository(ctx, name, r.options); err != nil {
			return nil, fmt.Errorf("tokenizer: %w", err)
		}
	}
	needed := tokenizer.Files(source.List())
	if len(needed) == 0 && source != r {
		return nil, source.explain(fmt.Errorf("%s: %w", source.name, ErrNoTokenizer))
	}
	names := slices.DeleteFunc(slices.Clone(source.List()), func(name string) bool {
		return name == "config.json" || !slices.Contains(needed, name) && !slices.Contains(tokenizerFiles, name)
	})
	for _, name := range names {
		paths[name] = filepath.Join(source.Dir(), name)
	}
	return paths, source.Fetch(ctx, names...)
}
