package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/job/launch"
)

// leaderOnly are the commands that run no model. In a launched job, rank 0 runs them for everyone.
var leaderOnly = []string{"tokenize", "plan", "report", "quantize"}

// launchedJob is the zero Job without a launcher.
func launchedJob() launch.Job {
	job, _, _ := launch.JobFromEnv(os.Getenv) // cleave.Open reports the error
	return job
}

// launchedRank is this process's rank in a job that a launcher started, or else 0.
func launchedRank() int { return launchedJob().Rank }

// deferToLeader leaves to rank 0 what is its alone: the commands that run no model, and a server's draining.
func deferToLeader(command *cobra.Command) error {
	job := launchedJob()
	if job.Rank != 0 && slices.Contains(leaderOnly, command.Name()) {
		if job.Launcher == launch.ByHand { // there may be no rank 0 to print anything
			warnf("RANK=%d, and %s runs on rank 0 only; unset RANK to run it here", job.Rank, command.Name())
		}
		return cleave.ErrFollower
	}
	if drain := command.Flags().Lookup("drain-timeout"); drain != nil && job.Size > 0 {
		// A launcher follows Ctrl-C with SIGTERM, which is not the user's second signal.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM)
		if job.Rank != 0 { // it signals every rank, and rank 0 needs the others to finish its open requests
			const margin = 2 * time.Second
			command.SetContext(endLater(command.Context(), time.Duration(*drain.Value.(*seconds))+margin))
		}
	}
	return nil
}

// endLater returns a context that ends some time after its parent.
func endLater(parent context.Context, delay time.Duration) context.Context {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(parent))
	context.AfterFunc(parent, func() { time.AfterFunc(delay, func() { cancel(context.Cause(parent)) }) })
	return ctx
}

// yieldToLeader holds back a follower's error, so that a job ends with one line. Rank 0 usually
// has the same to say, and once it has exited the launcher ends the rest. Rank 1 stands in for it.
func yieldToLeader(ctx context.Context) {
	if rank := launchedRank(); rank != 0 {
		select {
		case <-ctx.Done():
		case <-time.After(time.Second + time.Duration(min(rank, 2))*time.Second):
		}
	}
}

// endWithModel ends the command's context when a rank is lost, as the command may be waiting for input.
func endWithModel(command *cobra.Command, model *cleave.Model) {
	ctx, cancel := context.WithCancelCause(command.Context())
	command.SetContext(ctx)
	go func() {
		if <-model.Done(); !errors.Is(model.Err(), cleave.ErrClosed) {
			cancel(model.Err())
		}
	}()
}
