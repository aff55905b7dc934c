// Package files fetches what a model needs, part by part. The packages below it read each kind of file.
package files

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/hub"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/files/weights"
)

// ErrNotFound marks a model or a file that is neither on disk nor on the Hub.
var ErrNotFound = hub.ErrNotFound

// A Repository is a model's files, in a folder or on the Hub.
type Repository struct {
	*hub.Repo
	Name     string
	progress func(task string, done, total int64)
}

// Open finds a model by its folder or its Hub id, and downloads nothing yet.
func Open(ctx context.Context, name string, progress func(task string, done, total int64)) (*Repository, error) {
	repo, err := hub.Open(ctx, name, progress)
	return &Repository{repo, name, progress}, err
}

// explain adds to the error of a missing file that only the cache was searched, if so.
func (r *Repository) explain(err error) error {
	if why := r.Offline(); why != nil {
		return fmt.Errorf("%w (only the cache was searched: %w)", err, why)
	}
	return err
}

// fetchOne returns the path of a file, or "" if the repository does not have it.
func (r *Repository) fetchOne(ctx context.Context, name string) (string, error) {
	if !slices.Contains(r.List(), name) {
		return "", nil
	}
	return filepath.Join(r.Dir(), name), r.Fetch(ctx, name)
}

// Describe reads the model's config.json.
func (r *Repository) Describe(ctx context.Context, precision weights.Precision) (*weights.Model, error) {
	path, err := r.fetchOne(ctx, "config.json")
	if err != nil {
		return nil, err
	}
	if path == "" {
		return nil, r.explain(fmt.Errorf("model %s: config.json %w", r.Name, ErrNotFound))
	}
	return weights.Open(source.Model.Random, r.Dir(), precision)
}

// FetchWeights downloads the tensors that a part needs.
func (r *Repository) FetchWeights(ctx context.Context, part source.Part) error {
	if _, err := r.fetchOne(ctx, "config.json"); err != nil {
		return err
	}
	names, err := checkpoint.Files(r.List(), func(index string) (string, error) { return r.fetchOne(ctx, index) }, part.Skipped(r.Dir())...)
	if err != nil {
		return r.explain(fmt.Errorf("model %s: %w", r.Name, err))
	}
	return r.Fetch(ctx, names...)
}
