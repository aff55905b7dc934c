package cleave

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/hub"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
)

// A repository is a model's files, in a folder or on the Hub.
type repository struct {
	*hub.Repo
	name    string
	options Options
}

func openRepository(ctx context.Context, name string, options Options) (*repository, error) {
	name = cmp.Or(name, DefaultModel)
	repo, err := hub.Open(ctx, name, options.progress)
	return &repository{repo, name, options}, err
}

// explain adds to the error of a missing file that only the cache was searched, if so.
func (r *repository) explain(err error) error {
	if why := r.Offline(); why != nil {
		return fmt.Errorf("%w (only the cache was searched: %w)", err, why)
	}
	return err
}

// fetchOne returns the path of a file, or "" if the repository does not have it.
func (r *repository) fetchOne(ctx context.Context, name string) (string, error) {
	if !slices.Contains(r.List(), name) {
		return "", nil
	}
	return filepath.Join(r.Dir(), name), r.Fetch(ctx, name)
}

// describe reads the model's config.json.
func (r *repository) describe(ctx context.Context, precision weights.Precision) (*weights.Model, error) {
	path, err := r.fetchOne(ctx, "config.json")
	if err != nil {
		return nil, err
	}
	if path == "" {
		return nil, r.explain(fmt.Errorf("model %s: config.json %w", r.name, ErrNotFound))
	}
	return weights.Open(source.Random, r.Dir(), precision)
}

func (r *repository) fetchWeights(ctx context.Context) error {
	names, err := checkpoint.Files(r.List(), func(index string) (string, error) { return r.fetchOne(ctx, index) })
	if err != nil {
		return r.explain(fmt.Errorf("model %s: %w", r.name, err))
	}
	return r.Fetch(ctx, names...)
}
