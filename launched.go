package cleave

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/job/launch"
	"github.com/cleave/cleave/internal/job/rank"
	"github.com/cleave/cleave/internal/job/rendezvous"
)

// openInJob is Open for a rank that a launcher started. The ranks meet before anything is
// downloaded, so that a slow download is not taken for an absence.
func openInJob(ctx context.Context, model string, options Options, precision weights.Precision, launched launch.Job) (*Model, error) {
	if options.Ranks != 0 && options.Ranks != launched.Size {
		return nil, fmt.Errorf("%w: %d ranks in a job of %d that %s started", ErrInvalidOption, options.Ranks, launched.Size, launched.Launcher)
	}
	job, err := rank.Join(ctx, launched, options.timeout())
	if err != nil {
		return nil, err
	}
	fetching, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(job.Context(), stop)()

	var m *Model
	if job.Rank() == 0 {
		m, err = lead(fetching, model, options, precision, job)
	} else {
		err = follow(ctx, fetching, model, options, precision, job)
	}
	if err != nil {
		defer job.Close()
		return nil, job.Fail(err)
	}
	return m, nil
}

// follow fetches the model's files as rank 0 does, since the hosts may share none.
func follow(ctx, fetching context.Context, model string, options Options, precision weights.Precision, job *rank.Job) error {
	options.Progress, options.Warn = nil, nil
	repo, err := openRepository(fetching, model, options)
	if err == nil {
		_, err = repo.describe(fetching, precision)
	}
	if err == nil && !options.RandomWeights {
		err = repo.fetchWeights(fetching)
	}
	if err != nil {
		return err
	}
	return job.Follow(ctx, options.forRanks(repo.Dir(), precision, job))
}

// launchedRanks is the size of the job that this process is a rank of, or 0.
func launchedRanks() int {
	job, _, _ := launch.JobFromEnv(os.Getenv)
	if job.Size == 1 {
		return 0
	}
	return job.Size
}

// Done is closed when the model can run no more requests: it has been closed, or a rank has been
// lost, which an idle model notices too.
func (m *Model) Done() <-chan struct{} { return m.job.Done() }

// Err is nil until Done is closed, and then ErrClosed or the failure, which names the rank.
func (m *Model) Err() error {
	if err := context.Cause(m.job); !errors.Is(err, rendezvous.ErrClosed) {
		return err
	}
	return ErrClosed
}
