package checkpoint

import (
	"strings"
	"testing"
)

func TestUnstack(t *testing.T) {
	parts := [][]string{{"a", "b"}, {"c", "d"}}
	stacked := func(shape, strides []int) *Checkpoint {
		return &Checkpoint{tensors: map[string]Tensor{"all": {DType: U8, Shape: shape, Strides: strides, Data: []byte("01234567")}}}
	}
	for want, strides := range map[string][]int{"01 23 45 67": {4, 2, 1}, "02 13 46 57": {4, 1, 2}} {
		c := stacked([]int{2, 2, 2}, strides)
		check(t, c.Unstack("all", parts))
		var got []string
		for _, name := range c.Names() {
			tensor, _ := c.Tensor(name)
			wantSpan(t, tensor)
			got = append(got, string(elements(tensor)))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("strides %v give %q, want %s", strides, got, want)
		}
	}
	for _, shape := range [][]int{{2, 4}, {4, 2, 1}, {2, 1, 4}} {
		if err := stacked(shape, denseStrides(shape)).Unstack("all", parts); err == nil {
			t.Errorf("shape %v was cut into 2 × 2 matrices", shape)
		}
	}
	twice := stacked([]int{2, 2, 2}, []int{4, 2, 1})
	twice.tensors["c"] = Tensor{}
	if err := twice.Unstack("all", parts); err == nil {
		t.Error("a view took the place of a stored tensor")
	}
}
