package source

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/gguf"
	"github.com/cleave/cleave/internal/testkit/testgguf"
)

const blockRows, blockWidth = 3, 768

// referenceBlocks calls test with each type's blocks as a weight with its columns in some order, and the
// reference's weights in the order of the file.
func referenceBlocks(t *testing.T, order gguf.Order, test func(ggufCodes, []float32)) {
	file, err := gguf.Open("../gguf/testdata/blocks.gguf")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	ids := map[string]uint32{"Q4_0": 2, "Q4_1": 3, "Q5_0": 6, "Q5_1": 7, "Q8_0": 8, "Q2_K": 10, "Q3_K": 11, "Q4_K": 12, "Q5_K": 13, "Q6_K": 14, "IQ4_NL": 20, "IQ4_XS": 23, "MXFP4": 39}
	gguf.Register(func(*gguf.Header) *gguf.Conversion {
		return &gguf.Conversion{Origins: gguf.Origins{"w": {Names: []string{"w"}, Columns: order}}}
	}, "blocks")
	for pair := range slices.Chunk(file.Tensors(), 2) {
		if !pair[0].Type.HasCodes() {
			continue
		}
		keys := testgguf.Keys{"general.architecture": "blocks", "blocks.block_count": uint32(1)}
		tensor := testgguf.Tensor{Name: "w", Type: ids[pair[0].Name], Dims: []uint64{blockWidth, blockRows}, Data: pair[0].Data}
		one, err := gguf.Open(testgguf.Write(t, t.TempDir()+"/w.gguf", keys, tensor))
		if err != nil {
			t.Fatal(err)
		}
		model, err := one.Model()
		if err != nil {
			t.Fatal(err)
		}
		weight, err := model.Locate("w", blockRows, blockWidth, false)
		if err != nil {
			t.Fatal(err)
		}
		test(ggufCodes{weight, pair[0].Type}, pair[1].Type.Expand(nil, pair[1].Data))
		one.Close()
	}
}

func TestAnyCutOfGGUFCodesHoldsExactlyTheStoredWeights(t *testing.T) {
	pool, err := cpukernels.New(cpukernels.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	arena, err := cpukernels.NewArena(1 << 26)
	if err != nil {
		t.Fatal(err)
	}
	defer arena.Close()
	random := rand.New(rand.NewPCG(1, 7))
	for _, order := range []gguf.Order{nil, gguf.Interleaved(0, 2, 3, 128), gguf.Interleaved(0, 4, 8, 24)} {
		referenceBlocks(t, order, func(c ggufCodes, reference []float32) {
			for _, columns := range []autotp.Range{{To: blockWidth}, {From: 128, To: 384}, {From: random.IntN(300), To: 301 + random.IntN(467)}} {
				slice := autotp.Slice{Rows: []autotp.Range{{From: 2, To: 3}, {To: 1}}, Columns: columns}
				w, err := c.Codes(slice)
				if err != nil {
					t.Fatal(err)
				}
				w.Layout = c.Layout(columns)
				w.Outputs = 2
				packed, err := pool.Pack(arena, w)
				if err != nil {
					t.Fatal(err)
				}
				held := cpukernels.Rows{Data: make([]float32, 2*blockWidth), Count: 2, Width: columns.Len(), Stride: blockWidth}
				pool.Lookup(held, packed, []int32{0, 1}, 0)
				floats, _ := c.Floats(slice, columns)
				for i, row := range []int{2, 0} {
					var want []float32
					for column := columns.From; column < columns.To; column++ {
						stored := column
						if order != nil {
							stored = order(column)
						}
						want = append(want, reference[row*blockWidth+stored])
					}
					expanded := cpukernels.Source{Format: cpukernels.F32, Data: floats.Data[4*i*len(want):], Rows: len(want), RowStride: 1}.AppendColumn(nil)
					if !slices.Equal(held.Row(i), want) || !slices.Equal(expanded, want) {
						t.Errorf("%s, columns %v: row %d has other weights", c.kind.Name, columns, row)
					}
				}
			}
		})
	}
}

func TestCommonGGUFTypesStayWithinATenthOfTheirSize(t *testing.T) {
	const size = 4096
	referenceBlocks(t, nil, func(c ggufCodes, _ []float32) {
		layout := c.Layout(autotp.Range{To: size})
		layout.Outputs = size
		ratio := float64(layout.Bytes()) / float64(size*size/c.kind.Group*c.kind.Bytes)
		if slices.Contains([]string{"Q4_K", "Q5_K", "Q6_K", "Q8_0", "Q4_0", "IQ4_XS", "MXFP4"}, c.kind.Name) && math.Abs(ratio-1) > 0.1 {
			t.Errorf("%s takes %v times its size", c.kind.Name, ratio)
		}
	})
}
