package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/prompts"
)

// inputFlags say where a command's prompts come from.
type inputFlags struct {
	file  string
	ids   []string
	whole bool
}

func (f *inputFlags) add(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.file, "input", "", "read a `file` of text lines or JSON Lines; - is stdin, the default without arguments")
	flags.BoolVar(&f.whole, "whole", false, "take the file or stdin as one text, exactly as it is")
	flags.StringArrayVar(&f.ids, "ids", nil, "token ids in place of text, as `1,2,3`; repeatable")
}

// open checks the sources before a model is loaded, and reads them as they are needed.
func (f *inputFlags) open(args []string) (iter.Seq2[prompts.Entry, error], error) {
	var given []prompts.Entry
	for _, text := range args {
		given = append(given, prompts.Entry{Text: text})
	}
	for _, list := range f.ids {
		ids, err := parseIDs(list)
		if err != nil {
			return nil, err
		}
		given = append(given, prompts.Entry{IDs: ids})
	}
	for i := range given {
		if len(given) > 1 {
			given[i].Origin = fmt.Sprint("input ", i+1)
		}
	}
	file, name := io.ReadCloser(nil), f.file
	switch {
	case name == "" && len(given) == 0 && isTerminal(os.Stdin):
		return nil, usagef("no input: give text as arguments, on stdin, or with --input or --ids")
	case name == "-" || name == "" && len(given) == 0:
		file, name = os.Stdin, "stdin"
	case name != "":
		var err error
		if file, err = os.Open(name); err != nil {
			return nil, err
		}
	}
	return func(yield func(prompts.Entry, error) bool) {
		for _, entry := range given {
			if !yield(entry, nil) {
				return
			}
		}
		if file == nil {
			return
		}
		defer file.Close()
		if f.whole {
			yield(prompts.Whole(file, name))
		} else {
			prompts.Lines(file, name)(yield)
		}
	}, nil
}

func parseIDs(list string) ([]int, error) {
	var ids []int
	for _, field := range strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(", []\t\r\n", r) }) {
		id, err := strconv.Atoi(field)
		if err != nil {
			return nil, usagef("--ids: %q is not a token id", field)
		}
		ids = append(ids, id)
	}
	if ids == nil {
		return nil, usagef("--ids is empty")
	}
	return ids, nil
}

// A task handles the input of the given index, and passes its output to print as it comes.
type task func(ctx context.Context, index int, prompt cleave.Prompt, print func(string)) error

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
				r.err = run(ctx, index, cleave.Prompt{Text: entry.Text, IDs: entry.IDs}, func(piece string) { send(ctx, r.output, piece) })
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
