// Train-loop is reinforcement learning in miniature: cleave samples, train.py takes a step in
// PyTorch, and the running model takes the new weights. The reward is the share of even token ids.
//
//	go run ./examples/train-loop -model testdata/conformance/models/llama-gqa -dtype int4
//
// It needs a Python with torch and transformers.
package main

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"sync"

	"github.com/cleave/cleave"
)

//go:embed train.py
var trainerSource string

var (
	name   = flag.String("model", cleave.DefaultModel, "a folder or a Hub id")
	dtype  = flag.String("dtype", "int4", "the dtype in which to generate")
	ranks  = flag.Int("ranks", 2, "ranks")
	steps  = flag.Int("steps", 10, "training steps")
	python = flag.String("python", "python3", "the Python that trains")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	model, err := cleave.Open(ctx, *name, cleave.Options{Ranks: *ranks, DType: *dtype, Deterministic: true})
	if err != nil {
		return err
	}
	defer model.Close()
	dir, err := os.MkdirTemp("", "train-loop-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	trainer := exec.CommandContext(ctx, *python, "-c", trainerSource, *name, dir)
	trainer.Stderr = os.Stderr
	toTrainer, inErr := trainer.StdinPipe()
	fromTrainer, outErr := trainer.StdoutPipe()
	if err := errors.Join(inErr, outErr, trainer.Start()); err != nil {
		return err
	}
	reports := bufio.NewScanner(fromTrainer)
	for step := range *steps {
		samples, err := sample(ctx, model, step)
		if err != nil {
			return err
		}
		if json.NewEncoder(toTrainer).Encode(samples) != nil || !reports.Scan() {
			return errors.Join(errors.New("the trainer has ended"), trainer.Wait())
		}
		if err := model.Update(ctx, dir); err != nil {
			return err
		}
		fmt.Printf("step %d: %s\n", step, reports.Text())
	}
	return errors.Join(toTrainer.Close(), trainer.Wait())
}

// sample sends its requests at once, so that they run as one batch.
func sample(ctx context.Context, model *cleave.Model, step int) ([]cleave.Completion, error) {
	const batch = 32
	samples, errs := make([]cleave.Completion, batch), make([]error, batch)
	var requests sync.WaitGroup
	for i := range batch {
		requests.Go(func() {
			decoding := cleave.Decoding{MaxNewTokens: 8, IgnoreEOS: true, DoSample: true, Temperature: 1, Seed: new(uint64(step*batch + i))}
			samples[i], errs[i] = model.Generate(ctx, cleave.Prompt{IDs: []int{1}}, decoding)
		})
	}
	requests.Wait()
	return samples, errors.Join(errs...)
}
