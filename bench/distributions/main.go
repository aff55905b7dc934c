// Command distributions gives quality.py a model's whole distribution after each token but the last of some texts. It
// reads a JSON list of lists of ids, and writes the log-probabilities as little-endian floats.
package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"flag"
	"io"
	"log"
	"os"

	"github.com/cleave/cleave"
)

func main() {
	var options cleave.Options
	name := flag.String("m", "", "the model")
	flag.StringVar(&options.DType, "dtype", "", "as for cleave")
	flag.Parse()
	if err := run(context.Background(), *name, options, os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, name string, options cleave.Options, in io.Reader, out io.Writer) error {
	var texts [][]int
	if err := json.NewDecoder(in).Decode(&texts); err != nil {
		return err
	}
	model, err := cleave.Open(ctx, name, options)
	if err != nil {
		return err
	}
	defer model.Close()
	row, buffered := make([]float32, model.Info().Vocabulary), bufio.NewWriter(out)
	for _, ids := range texts {
		scored, err := model.Generate(ctx, cleave.Prompt{IDs: ids}, cleave.Decoding{PromptOnly: true, ScorePrompt: true, TopLogprobs: len(row)})
		if err != nil {
			return err
		}
		for _, tokens := range scored.PromptTopLogprobs {
			for _, token := range tokens {
				row[token.ID] = token.Logprob
			}
			if err := binary.Write(buffered, binary.LittleEndian, row); err != nil {
				return err
			}
		}
	}
	return buffered.Flush()
}
