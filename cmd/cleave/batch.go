package main

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"os"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/text/prompts"
)

func addBatchFlag(command *cobra.Command) *int {
	return command.Flags().Int("batch-size", 16, "inputs to run at once")
}

// forEachInput loads the model and runs the task that `prepare` makes on each of the command's inputs.
func forEachInput(command *cobra.Command, args []string, flags *modelFlags, input *inputFlags, batch int, prepare func(*cleave.Model) task) error {
	const maxBatch = 4096 // far more than a step takes
	if err := requirePositive(command, "batch-size"); err != nil {
		return err
	}
	if launchedRank() != 0 { // only rank 0 needs to have the input
		_, err := flags.open(command)
		return err
	}
	inputs, err := input.open(args)
	if err != nil {
		return err
	}
	model, err := flags.open(command)
	if err != nil {
		return err
	}
	defer model.Close()
	return runInOrder(command.Context(), inputs, min(batch, maxBatch), prepare(model))
}

// A task handles the input of the given index, and passes its output to print as it comes.
type task func(ctx context.Context, index int, entry prompts.Entry, print func(string)) error

// runInOrder runs up to `parallel` tasks at once and writes their output to stdout in input order.
// It stops at the first input that fails, having written all before it.
func runInOrder(ctx context.Context, inputs iter.Seq2[prompts.Entry, error], parallel int, run task) error {
	// Room for many pieces, so that a task seldom waits for its turn to print.
	const pieces, lookahead = 256, 4
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, slots := make(chan *result, lookahead*parallel), make(chan struct{}, parallel)
	go func() {
		defer close(results)
		index := 0
		for entry, err := range inputs {
			r := &result{make(chan string, pieces), err}
			if !send(ctx, slots, struct{}{}) || !send(ctx, results, r) {
				return
			}
			if err != nil {
				close(r.output)
				return
			}
			go func(index int) {
				r.err = run(ctx, index, entry, func(piece string) { send(ctx, r.output, piece) })
				if r.err != nil && entry.Origin != "" {
					r.err = fmt.Errorf("%s: %w", entry.Origin, r.err)
				}
				close(r.output)
				<-slots
			}(index)
			index++
		}
	}()
	// A write blocks while stdout's reader is stalled, and a signal has to end the command even then.
	written := make(chan error, 1)
	go func() { written <- writeInOrder(results) }()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-written:
		return cmp.Or(err, context.Cause(ctx))
	}
}

// A result is a task's output, and its error once the output is closed.
type result struct {
	output chan string
	err    error
}

func writeInOrder(results <-chan *result) error {
	for r := range results {
		for piece := range r.output {
			if _, err := os.Stdout.WriteString(piece); err != nil {
				return err
			}
		}
		if r.err != nil {
			return r.err
		}
	}
	return nil
}

func send[T any](ctx context.Context, to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	case <-ctx.Done():
		return false
	}
}
