package cleave_test

import (
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

// drawConfig covers each way in which tensors are laid out and cut.
func drawConfig(t *rapid.T) map[string]any {
	kv, group := rapid.IntRange(1, 6).Draw(t, "KV heads"), rapid.IntRange(1, 5).Draw(t, "group")
	heads, size := kv*group, 2*rapid.IntRange(1, 10).Draw(t, "half a head")
	inner, family := rapid.IntRange(1, 700).Draw(t, "inner width"), rapid.SampledFrom([]string{"llama", "phi3", "mixtral", "falcon", "mpt", "gpt2", "bloom"}).Draw(t, "family")
	config := map[string]any{
		"model_type": family, "vocab_size": rapid.IntRange(2, 900).Draw(t, "vocabulary"), "hidden_size": heads * size,
		"num_hidden_layers": 2, "num_attention_heads": heads, "tie_word_embeddings": rapid.Bool().Draw(t, "tied"),
	}
	switch family {
	case "llama", "phi3", "mixtral":
		config["num_key_value_heads"], config["intermediate_size"] = kv, inner
		config["attention_bias"], config["mlp_bias"], config["num_local_experts"] = family == "llama", family == "llama", 3
	case "falcon":
		config["new_decoder_architecture"], config["num_kv_heads"], config["bias"] = true, kv, true
	case "mpt":
		config["attn_config"] = map[string]any{"attn_type": "grouped_query_attention", "kv_n_heads": kv, "qk_ln": true, "alibi": true}
	case "gpt2":
		config["n_inner"], config["n_positions"] = inner, 100
	}
	return config
}

// writeWeights fills the tensors that a one-rank plan lists.
func writeWeights(t *testing.T, dir string, whole []cleave.TensorSlice, transposed bool) {
	var tensors []checkpoint.Tensor
	var values []float32
	random := rand.New(rand.NewPCG(1, 1))
	for _, slice := range whole {
		rows, columns := slice.Rows[0][1], slice.Columns[1]
		shape, scale := []int{rows, columns}, 16/float32(columns+20)
		if columns == 0 {
			shape, scale = shape[:1], 1
		} else if transposed && strings.Contains(slice.Name, ".c_") {
			shape = []int{columns, rows}
		}
		tensors = append(tensors, checkpoint.Tensor{Name: slice.Name, DType: checkpoint.F32, Shape: shape})
		for range rows * max(columns, 1) {
			values = append(values, scale*(2*random.Float32()-1))
		}
	}
	file, err := os.Create(filepath.Join(dir, "model.safetensors"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	writer, err := checkpoint.NewWriter(file, tensors)
	if err == nil {
		err = binary.Write(writer, binary.LittleEndian, values)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// requireTiling checks that the ranks hold every weight, and none twice but vectors, routers
// and copied KV heads.
func requireTiling(t *rapid.T, whole []cleave.TensorSlice, plan cleave.Plan) {
	holders, widths := map[string][]uint8{}, map[string]int{}
	for _, slice := range whole {
		widths[slice.Name] = slice.Columns[1]
		holders[slice.Name] = make([]uint8, slice.Rows[0][1]*max(slice.Columns[1], 1))
	}
	kvCopies := -plan.Ranks[len(plan.Ranks)-1].KVHeads[1]
	for _, held := range plan.Ranks {
		kvCopies += held.KVHeads[1] - held.KVHeads[0]
		for _, slice := range held.Tensors {
			width, columns := widths[slice.Name], slice.Columns
			if width == 0 {
				width, columns = 1, [2]int{0, 1}
			}
			for _, run := range slice.Rows {
				for row := run[0]; row < run[1]; row++ {
					for column := columns[0]; column < columns[1]; column++ {
						holders[slice.Name][row*width+column]++
					}
				}
			}
		}
	}
	for name, counts := range holders {
		shared := widths[name] == 0 || strings.HasSuffix(name, "moe.gate.weight") || kvCopies > 0 && hasKV.MatchString(name)
		if least, most := slices.Min(counts), slices.Max(counts); least == 0 || most > 1 && !shared {
			t.Fatalf("%s: a weight has from %d to %d holders", name, least, most)
		}
	}
}

var hasKV = regexp.MustCompile(`qkv|key_value|[kv]_proj`)

func TestAnyShapeOnAnyRankCountMatchesOneRank(outer *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		_ = seed.Value.Set("1")
	}
	dir := outer.TempDir()
	rapid.Check(outer, func(t *rapid.T) {
		config, ranks := drawConfig(t), rapid.IntRange(1, 16).Draw(t, "ranks")
		testmodel.WriteJSON(outer, filepath.Join(dir, "config.json"), config)
		ids := rapid.SliceOfN(rapid.IntRange(0, config["vocab_size"].(int)-1), 70, 70).Draw(t, "ids")
		var whole []cleave.TensorSlice
		var logprobs [2][]float32
		for i, count := range []int{1, ranks} {
			options := cleave.Options{Ranks: count, Threads: 1}
			plan, err := cleave.PlanModel(t.Context(), dir, options)
			if err != nil {
				t.Fatal(err)
			}
			if i == 0 {
				whole = plan.Ranks[0].Tensors
				writeWeights(outer, dir, whole, config["model_type"] == "gpt2")
			}
			requireTiling(t, whole, plan)
			model := open(outer, dir, options)
			logprobs[i] = score(outer, model, ids)
			model.Close()
		}
		if off := testmodel.MaxError(logprobs[1], logprobs[0]); off > 1e-3 {
			t.Fatalf("off by %v", off)
		}
	})
}

func TestSharesOfRealShapesAreNearlyEven(t *testing.T) {
	llama := func(hidden, inner, heads, kv, vocabulary int) map[string]any {
		return map[string]any{
			"model_type": "llama", "hidden_size": hidden, "intermediate_size": inner, "num_attention_heads": heads,
			"num_key_value_heads": kv, "vocab_size": vocabulary, "num_hidden_layers": 30, "tie_word_embeddings": true,
		}
	}
	falcon7B := map[string]any{"model_type": "falcon", "hidden_size": 4544, "num_attention_heads": 71, "multi_query": true, "vocab_size": 65024, "num_hidden_layers": 32}
	dir := t.TempDir()
	for _, config := range []map[string]any{falcon7B, llama(576, 1536, 9, 3, 49152), llama(896, 4864, 14, 2, 151936), llama(8192, 22016, 64, 8, 32000)} {
		testmodel.WriteJSON(t, filepath.Join(dir, "config.json"), config)
		var total int64
		for ranks := 1; ranks <= 8; ranks++ {
			plan, err := cleave.PlanModel(t.Context(), dir, cleave.Options{Ranks: ranks})
			if err != nil {
				t.Fatal(err)
			}
			if ranks == 1 {
				total = plan.Ranks[0].WeightBytes
			}
			for rank, held := range plan.Ranks {
				if share := float64(held.WeightBytes*int64(ranks)) / float64(total); share > 1.4 || held.QueryHeads[0] == held.QueryHeads[1] {
					t.Errorf("%v: rank %d of %d holds heads %v and %.2f times an even share", config, rank, ranks, held.QueryHeads, share)
				}
			}
		}
	}
}
