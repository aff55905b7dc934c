package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/launch"
)

// leaderOnly are the commands that run no model. In a launched job, rank 0 runs them for everyone.
var leaderOnly = []string{"tokenize", "plan", "report", "quantize"}

// launchedRank is this process's rank in a job that a launcher started, or else 0.
func launchedRank() int {
	job, _, _ := launch.JobFromEnv(os.Getenv) // cleave.Open reports the error
	return job.Rank
}

func skipOnFollower(command *cobra.Command) error {
	if launchedRank() != 0 && slices.Contains(leaderOnly, command.Name()) {
		return cleave.ErrFollower
	}
	return nil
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

// seconds is a flag for a duration, in which a bare number means seconds.
type seconds time.Duration

func (s *seconds) String() string { return time.Duration(*s).String() }
func (s *seconds) Type() string   { return "time" }

func (s *seconds) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil {
		d, err = time.ParseDuration(text + "s")
	}
	if err != nil || d < time.Second {
		return errors.New("want a second or more, as in 90 or 2m")
	}
	*s = seconds(d)
	return nil
}
