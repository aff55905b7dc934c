// Package cleave runs a Hugging Face language model, as downloaded, on any number of CPU or GPU ranks.
//
// Open a model, then call Generate, Stream or Score from any number of goroutines. Their requests
// are batched together, and on a CPU a request's result does not depend on what else is running.
package cleave

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cleave/cleave/internal/files/lora"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/job/launch"
	"github.com/cleave/cleave/internal/job/rank"
	"github.com/cleave/cleave/internal/run/code"
	"github.com/cleave/cleave/internal/run/cuda"
	"github.com/cleave/cleave/internal/run/engine"
)

// DefaultModel is opened in place of an empty name.
const DefaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

// A Model is a language model loaded on its ranks. It is safe for concurrent use.
type Model struct {
	engine *engine.Engine
	// leader may be used only on the engine's thread.
	leader *rank.Leader
	info   Info
	// job ends with the ranks.
	job context.Context
	// tokenizer fails only the requests that need text.
	tokenizer func() (*Tokenizer, error)
	defaults  defaults
}

// Info describes a loaded model.
type Info struct {
	// Context is the longest sequence, prompt included, or 0 for no limit.
	Context    int
	Vocabulary int
	// DType is the format of most weights, and Kernels the kernel set in use: on a GPU, "cuda" and its architecture.
	DType, Kernels string
	// Device is "cpu" or "cuda".
	Device string
	// Threads counts those of one rank.
	Ranks, Threads int
}

// Open loads a model from a folder or by its Hub id, downloading what the cache lacks. The context
// covers only the loading.
//
// In a process that a launcher started (cleave launch, DeepSpeed, torchrun, mpirun or srun), Open
// joins that job. Only rank 0 gets the model. On the other ranks Open does their part of the work
// until rank 0 closes the model, and then returns ErrFollower; there, the context covers all of that.
func Open(ctx context.Context, model string, options Options) (*Model, error) {
	precision, err := options.check()
	if err != nil {
		return nil, err
	}
	launched, _, err := launch.JobFromEnv(os.Getenv)
	if err != nil {
		return nil, err
	}
	if launched.Size > 1 { // a lone task, as under `srun -n1`, starts its own ranks
		return openInJob(ctx, model, options, precision, launched)
	}
	return lead(ctx, model, options, precision, nil)
}

// lead loads a model as rank 0. Without a job, it starts the other ranks.
func lead(ctx context.Context, model string, options Options, precision weights.Precision, job *rank.Job) (*Model, error) {
	if options.Device == rank.DeviceCUDA {
		if _, err := cuda.Survey(); err != nil { // before any download
			return nil, err
		}
	}
	repo, err := openRepository(ctx, model, options)
	if err != nil {
		return nil, err
	}
	_, err = repo.describe(ctx, precision) // before any large download
	if err == nil && options.Adapter != "" {
		if err = lora.CheckConfig(options.Adapter); err != nil {
			err = fmt.Errorf("%w: %w", ErrBadUpdate, err)
		}
	}
	if err != nil {
		return nil, err
	}
	m := &Model{}
	if m.tokenizer, err = repo.fetchTokenizer(ctx); err != nil {
		return nil, err
	}
	if options.ChatTemplate != "" {
		tokenizer, err := m.tokenizer()
		if err == nil {
			_, err = tokenizer.template()
		}
		if err != nil {
			return nil, err
		}
	}
	if m.defaults, err = repo.readDefaults(ctx); err != nil {
		return nil, err
	}
	if !options.RandomWeights {
		if err := repo.fetchWeights(ctx); err != nil {
			return nil, err
		}
	}

	var parsing sync.WaitGroup
	defer parsing.Wait()
	parsing.Go(func() { _, _ = m.tokenizer() }) // the result is kept for the first request
	m.engine, err = engine.Start(func() (engine.Runner, engine.Limits, error) {
		leader, err := rank.Start(ctx, options.forRanks(repo.Dir(), precision, job))
		if err != nil {
			return nil, engine.Limits{}, err
		}
		info := leader.Info
		m.leader, m.job = leader, leader.Context()
		m.info = Info{
			Context: options.context(info.Graph.Context), Vocabulary: info.Graph.Logits().Axis.Width(),
			DType: info.DType, Kernels: info.Kernels, Device: options.device(), Ranks: len(info.Places), Threads: info.Places[0].Threads,
		}
		return leader, engine.Limits{Step: info.Step, Cache: info.Cache}, nil
	})
	if err != nil {
		return nil, err
	}
	if options.Tokenizer != "" {
		_, err = m.tokenizer()
	}
	if err == nil && options.Adapter != "" {
		err = m.LoadAdapter(ctx, options.Adapter)
	}
	if err != nil {
		if job != nil {
			err = job.Fail(err) // the others must not take this for an orderly end
		}
		m.engine.Close()
		return nil, err
	}
	return m, nil
}

// RunRank is the body of a process started through Options.RankCommand. It returns when the model
// in the parent process is closed.
func RunRank() error { return rank.FollowParent() }

// Info describes the model.
func (m *Model) Info() Info { return m.info }

// Stats are the model's present load, and running totals of rank 0's work.
type Stats struct {
	// Requests are running or waiting, and hold room for CacheTokens in the KV cache.
	Requests, CacheTokens int
	// ReusedTokens counts the tokens that cached prefixes have saved from being computed.
	ReusedTokens int64
	// WeightBytes is the memory that matrix products have read, and Operations counts their
	// multiplications and additions.
	WeightBytes, Operations int64
	// CacheBytes is the memory that attention has read from the KV cache.
	CacheBytes int64
	// Time is by kind of operation. "collectives" includes waiting for other ranks. A GPU works on
	// after an operation has been started, so there the times say little.
	Time map[string]time.Duration
}

// Stats returns the load, and the work done since Open.
func (m *Model) Stats() Stats {
	work, load := m.engine.Work(), m.engine.Load()
	stats := Stats{
		Requests: load.Requests, CacheTokens: load.CacheTokens, ReusedTokens: load.ReusedTokens,
		WeightBytes: work.WeightBytes, Operations: work.Operations, CacheBytes: work.CacheBytes, Time: map[string]time.Duration{},
	}
	for kind, name := range code.KindNames {
		stats.Time[name] = work.Time[kind]
	}
	return stats
}

// Close fails the open requests with ErrClosed, ends the ranks and frees the model's memory.
func (m *Model) Close() error {
	m.engine.Close()
	return nil
}

// A Prompt is token ids if IDs is not nil, a conversation if Messages is not nil, and otherwise text.
type Prompt struct {
	Text string
	IDs  []int
	// Messages go through the model's chat template. Generate and Stream give the assistant's next
	// message; Score rates the conversation as it stands.
	Messages []Message
}

func (p Prompt) isChat() bool { return p.IDs == nil && p.Messages != nil }

// encode returns a prompt's ids, having checked that `room` more tokens fit the context.
func (m *Model) encode(prompt Prompt, room int) ([]int, error) {
	ids := slices.Clone(prompt.IDs)
	if ids == nil {
		tokenizer, err := m.tokenizer()
		if err == nil && prompt.isChat() {
			ids, err = tokenizer.encodeChat(prompt.Messages, room > 0)
		} else if err == nil {
			ids, err = tokenizer.Encode(prompt.Text)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, id := range ids {
		if id < 0 || id >= m.info.Vocabulary {
			return nil, fmt.Errorf("%w: token id %d is outside the model's vocabulary of %d", ErrInvalidPrompt, id, m.info.Vocabulary)
		}
	}
	if context := cmp.Or(m.info.Context, maxSequence); len(ids) > context {
		return nil, fmt.Errorf("%w: it has %d tokens and the model's context is %d", ErrTooLong, len(ids), context)
	} else if len(ids)+room > context {
		return nil, fmt.Errorf("%w: it fills the model's context of %d tokens", ErrTooLong, context)
	}
	return ids, nil
}

// maxSequence bounds a model without a context limit: fp32 holds positions exactly up to here.
const maxSequence = 1 << 24
