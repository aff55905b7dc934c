package source_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/testkit/testweights"
)

type tensors = map[string]testweights.Tensor

const embedding, head, norm = "model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"

var tiedLlama = map[string]any{
	"model_type": "llama", "hidden_size": 2, "intermediate_size": 2, "num_attention_heads": 1, "num_hidden_layers": 1, "vocab_size": 2,
	"tie_word_embeddings": true,
}

func matrix(values ...float32) testweights.Tensor {
	return testweights.Tensor{Shape: []int{2, 2}, Values: values}
}
func vector(values ...float32) testweights.Tensor {
	return testweights.Tensor{Shape: []int{len(values)}, Values: values}
}

func open(t *testing.T, dir string) source.Source {
	t.Helper()
	s, err := source.Model.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

// values returns nil for a tensor that the graph does not name.
func values(t *testing.T, s source.Source, name string) []float32 {
	t.Helper()
	for _, w := range source.List(s.Describe().Graph) {
		if w.Tensor == name {
			tensor, err := s.Floats(w.Slice)
			if err != nil {
				t.Fatal(err)
			}
			floats, _ := source.FiniteFloats(tensor, 1)
			return floats
		}
	}
	return nil
}

func TestEitherCopyOfATiedWeightStandsForBoth(t *testing.T) {
	one, other := matrix(1, 2, 3, 4), matrix(5, 6, 7, 8)
	for name, c := range map[string]struct {
		stored tensors
		head   []float32
	}{
		"the embedding":      {tensors{embedding: one}, nil},
		"without its prefix": {tensors{"embed_tokens.weight": one}, nil},
		"the head":           {tensors{head: one}, nil},
		"both":               {tensors{embedding: one, head: one}, nil},
		"two that differ":    {tensors{embedding: one, head: other}, other.Values},
	} {
		s := open(t, testweights.Model(t, tiedLlama, func(all tensors) { delete(all, embedding); maps.Copy(all, c.stored) }))
		if _, err := s.Check(); err != nil || !slices.Equal(values(t, s, embedding), one.Values) || !slices.Equal(values(t, s, head), c.head) {
			t.Errorf("%s: got %v and %v, %v", name, values(t, s, embedding), values(t, s, head), err)
		}
	}
}

func TestCheckNamesWhatDoesNotFit(t *testing.T) {
	for want, edit := range map[string]func(tensors){
		"has no tensor " + norm:                 func(all tensors) { delete(all, norm) },
		norm + " has shape [3], but":            func(all tensors) { all[norm] = vector(1, 2, 3) },
		"model.layers.1.up.weight has no place": func(all tensors) { all["model.layers.1.up.weight"] = vector(1) },
	} {
		if _, err := open(t, testweights.Model(t, tiedLlama, edit)).Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	s := open(t, testweights.Model(t, tiedLlama, func(all tensors) { all["v_head.bias"], all["model.rotary.inv_freq"] = vector(1), vector(1) }))
	if extra, err := s.Check(); err != nil || !slices.Equal(extra, []string{"v_head.bias"}) {
		t.Errorf("got %v and %v", extra, err)
	}
}

func TestCodesComeApartFromFloats(t *testing.T) {
	const layer, dir = "model.layers.0.self_attn.o_proj.weight", "../quant/testdata/autogptq-symmetric"
	described, err := source.Model.Random(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range []source.Source{open(t, dir), described} {
		if s.Codes(autotp.Slice{Tensor: layer}) == nil || s.Format(autotp.Slice{Tensor: layer}) != cpukernels.Int4 || s.Describe().Bulk != cpukernels.Int4 || s.Codes(autotp.Slice{Tensor: norm}) != nil {
			t.Errorf("%T has the layer in format %v", s, s.Format(autotp.Slice{Tensor: layer}))
		}
	}
}

func TestAnUpdateShowsOnlyOnceCommittedAndOutlivesItsFiles(t *testing.T) {
	live := &source.Live{Source: open(t, testweights.Model(t, tiedLlama, func(all tensors) { all[norm] = vector(1, 2) }))}
	defer live.Close()
	dir := t.TempDir()
	testweights.Write(t, filepath.Join(dir, "model.safetensors"), tensors{norm: vector(3, 4)})
	update, err := live.OpenUpdate(dir)
	if err != nil {
		t.Fatal(err)
	}
	if before, after := values(t, live, norm), values(t, update.View, norm); before[0] != 1 || after[0] != 3 || update.Digest() == live.Digest() {
		t.Errorf("before the commit, the model has %v and the update %v", before, after)
	}
	if err := update.Keep([]autotp.Slice{{Tensor: norm}}); err != nil {
		t.Fatal(err)
	}
	update.Commit()
	update.Close()
	if err := os.Truncate(filepath.Join(dir, "model.safetensors"), 0); err != nil || !slices.Equal(values(t, live, norm), []float32{3, 4}) {
		t.Errorf("after it, the model has %v: %v", values(t, live, norm), err)
	}
}
