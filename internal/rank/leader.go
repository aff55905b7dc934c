package rank

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/backend"
	"github.com/cleave/cleave/internal/topology"
	"github.com/cleave/cleave/internal/weights"
	"github.com/cleave/cleave/models/graph"
)

// Options say which ranks to start.
type Options struct {
	Settings
	Hooks
	// Ranks and Threads of 0 follow the machine.
	Ranks, Threads int
	// Command, if set, runs FollowParent in a new process.
	Command []string
}

// Info describes a loaded model.
type Info struct {
	Graph   *graph.Graph
	Places  []Place
	Pages   int
	Kernels string
	DType   string
	Format  cpukernels.Format
}

// A Leader is rank 0 and its hold on the others. But for Abort, it belongs to the goroutine that
// started it, which has to stay locked to its thread and to end without unlocking it.
type Leader struct {
	member
	Info      Info
	followers followers
}

// Start loads a model on all ranks.
func Start(ctx context.Context, options Options) (*Leader, error) {
	model, err := options.open()
	if err != nil {
		return nil, err
	}
	defer model.Close()
	extra, err := model.Check()
	if err != nil {
		return nil, err
	}
	if len(extra) > 0 {
		options.Warn("tensors that the model does not use: " + strings.Join(extra[:min(len(extra), 8)], ", "))
	}
	a, err := assign(model, options)
	if err != nil {
		return nil, err
	}

	l := &Leader{}
	if l.comm, err = l.followers.start(a.Places, options.Command); err != nil {
		l.followers.wait()
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { l.Abort(context.Cause(ctx)) })()
	if err = l.wire.shareJSON(l.comm, a); err == nil {
		err = l.load(a, model, options.Hooks)
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	l.Info = Info{model.Graph, a.Places, a.Pages, l.pool.Kernels(), model.DType(), model.Format()}
	return l, nil
}

func assign(model *weights.Model, options Options) (assignment, error) {
	a := assignment{Settings: options.Settings}
	machine, err := topology.Read()
	if err != nil {
		return a, err
	}
	plan, err := autotp.Derive(model.Graph, cmp.Or(options.Ranks, machine.DefaultRanks()))
	if err != nil {
		return a, err
	}
	a.Places = Places(machine, plan.Ranks, options.Threads)
	if a.Pages, err = cachePages(machine, model, plan); err != nil {
		return a, fmt.Errorf("%s: %w", options.Dir, err)
	}
	return a, nil
}

// Run computes a step on all ranks and returns the wanted logits, valid until the next step.
func (l *Leader) Run(step *backend.Step) (cpukernels.Rows, error) {
	if err := l.wire.shareStep(l.comm, step); err != nil {
		return cpukernels.Rows{}, err
	}
	return l.backend.Run(step)
}

// LogSumExp returns the largest of x and log Σ exp(x).
func (l *Leader) LogSumExp(x []float32) (largest float32, logSum float64) { return l.pool.LogSumExp(x) }

// Work returns what the steps so far have cost rank 0.
func (l *Leader) Work() backend.Work { return l.backend.Work() }

// Abort fails the running step and all later ones. Any goroutine may call it.
func (l *Leader) Abort(cause error) { l.comm.Abort(cause) }

// Close ends every rank and frees the model.
func (l *Leader) Close() {
	l.close()
	l.followers.wait()
}
