package cleave

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/cleave/cleave/internal/job/rank"
)

// Update replaces the weights that the checkpoint in a folder has, which may be any of the model's.
// They are cut and quantized as Open would, and a loaded adapter stays on top of them.
//
// It waits for the requests that came earlier, holds back later ones, and drops cached prefixes.
// The context covers only the wait. Every rank changes or none does: after ErrBadUpdate the old
// weights go on serving. The files must not change during the call, and are not needed after it.
func (m *Model) Update(ctx context.Context, dir string) error {
	return m.changeTo(ctx, rank.Change{Dir: dir})
}

// LoadAdapter puts the PEFT LoRA adapter in a folder on top of the weights, in place of any earlier
// one. It waits and fails as Update does.
func (m *Model) LoadAdapter(ctx context.Context, dir string) error {
	return m.changeTo(ctx, rank.Change{Dir: dir, Adapter: true})
}

// UnloadAdapter removes the adapter, if there is one. It waits as Update does.
func (m *Model) UnloadAdapter(ctx context.Context) error {
	return m.change(ctx, rank.Change{Adapter: true})
}

func (m *Model) changeTo(ctx context.Context, c rank.Change) (err error) {
	if c.Dir == "" {
		return fmt.Errorf("%w: the folder's name is empty", ErrBadUpdate)
	}
	if c.Dir, err = filepath.Abs(c.Dir); err != nil { // other ranks may have another working folder
		return fmt.Errorf("%w: %w", ErrBadUpdate, err)
	}
	return m.change(ctx, c)
}

func (m *Model) change(ctx context.Context, c rank.Change) error {
	err := m.engine.Exclusive(ctx, func() error { return m.leader.Change(c) })
	if err != nil && !errors.Is(err, ErrBadUpdate) && m.Err() != nil {
		return m.Err()
	}
	return err
}
