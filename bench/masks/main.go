// Masks runs the schemas of MaskBench (github.com/guidance-ai/jsonschemabench) through cleave's grammars. It
// prints how many pass, and what a mask costs.
//
//	go run ./bench/masks -t TOKENIZER [-every N] FOLDER
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cleave/cleave/internal/text"
	"github.com/cleave/cleave/internal/text/grammar"
	"github.com/cleave/cleave/internal/text/ordered"
	"github.com/cleave/cleave/internal/text/schema"
)

type bench struct {
	codec           *text.Codec
	masks, compiles []time.Duration
}

// try returns an outcome, and what led to it.
func (b *bench) try(path string) (outcome string, cause error) {
	var file struct {
		Schema json.RawMessage
		Tests  []struct {
			Valid bool
			Data  json.RawMessage
		}
	}
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err != nil {
		return "unreadable", err
	}
	start := time.Now()
	compiled, err := compile(file.Schema)
	if b.compiles = append(b.compiles, time.Since(start)); err != nil {
		return "refused", err
	}
	outcome = "passed"
	for i, test := range file.Tests {
		switch err := b.run(compiled, test.Data); {
		case err == nil && !test.Valid:
			return "accepted an invalid instance", fmt.Errorf("test %d", i)
		case err != nil && test.Valid:
			outcome, cause = "rejected a valid instance", err
		}
	}
	return outcome, cause
}

func compile(document []byte) (*schema.Schema, error) {
	value, err := schema.Parse(document)
	if err != nil {
		return nil, err
	}
	return new(schema.Compiler).Compile(value)
}

// run starts with nothing remembered, as a request does.
func (b *bench) run(compiled *schema.Schema, instance []byte) error {
	value, err := ordered.Parse(instance)
	if err != nil {
		return err
	}
	ids, err := b.codec.Encode(string(ordered.Append(nil, value)), false)
	if err != nil {
		return err
	}
	end := b.codec.Size()
	matcher := grammar.NewMatcher(compiled.Spell(), b.codec.Trie(), []int{end})
	for i, id := range append(ids, end) {
		start := time.Now()
		mask := matcher.Mask(ids[:i])
		if b.masks = append(b.masks, time.Since(start)); !mask.Has(id) {
			return fmt.Errorf("%q cannot follow %q", b.codec.Bytes(id), b.codec.Decode(ids[max(i-12, 0):i], false))
		}
	}
	return nil
}

func summary(times []time.Duration) string {
	var total time.Duration
	for _, t := range times {
		total += t
	}
	slices.Sort(times)
	n := len(times)
	return fmt.Sprintf("%d, mean %v, median %v, 99%% within %v, longest %v", n, total/time.Duration(n), times[n/2], times[n*99/100], times[n-1])
}

func main() {
	tokenizer, every := flag.String("t", "", "a tokenizer's folder"), flag.Int("every", 1, "take every Nth schema")
	flag.Parse()
	codec, err := text.Load(*tokenizer, "")
	if err != nil {
		log.Fatal(err)
	}
	paths, _ := filepath.Glob(filepath.Join(flag.Arg(0), "*.json")) // a bad pattern finds none
	if len(paths) == 0 || *every < 1 {
		log.Fatal("want a folder of MaskBench's files")
	}
	b, counts := &bench{codec: codec}, map[string]int{}
	for i := 0; i < len(paths); i += *every {
		outcome, cause := b.try(paths[i])
		if counts[outcome]++; cause != nil {
			fmt.Fprintf(os.Stderr, "%s: %s: %v\n", filepath.Base(paths[i]), outcome, cause)
		}
	}
	for _, outcome := range slices.Sorted(maps.Keys(counts)) {
		fmt.Printf("%s: %d (%.1f%%)\n", outcome, counts[outcome], 100*float64(counts[outcome])/float64(len(b.compiles)))
	}
	fmt.Printf("vocabulary: %d\nschemas: %s\nmasks: %s\n", codec.Size(), summary(b.compiles), summary(b.masks))
}
