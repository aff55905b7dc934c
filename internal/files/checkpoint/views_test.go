package checkpoint

import (
	"strings"
	"testing"

	"github.com/cleave/cleave/models/graph"
)

func TestUnstack(t *testing.T) {
	parts := [][]string{{"a", "b"}, {"c", "d"}}
	stacked := func(shape, strides []int) *Checkpoint {
		return &Checkpoint{tensors: map[string]Tensor{"all": {DType: U8, Shape: shape, Strides: strides, Data: []byte("01234567")}}}
	}
	for _, test := range []struct {
		shape, strides []int
		layout         graph.StackLayout
		want           string
	}{
		{[]int{2, 2, 2}, []int{4, 2, 1}, graph.StackLayout{}, "01 23 45 67"},
		{[]int{2, 2, 2}, []int{4, 1, 2}, graph.StackLayout{}, "02 13 46 57"},
		{[]int{2, 2, 2}, []int{4, 2, 1}, graph.StackLayout{Transposed: true}, "02 13 46 57"},
		{[]int{2, 4}, []int{4, 1}, graph.StackLayout{Alternate: true}, "02 13 46 57"},
		{[]int{2, 1, 4}, []int{4, 4, 1}, graph.StackLayout{Transposed: true}, "01 23 45 67"},
		{[]int{2, 1, 4}, []int{4, 4, 1}, graph.StackLayout{Transposed: true, Alternate: true}, "02 13 46 57"},
	} {
		c := stacked(test.shape, test.strides)
		check(t, c.Unstack("all", parts, test.layout))
		var got []string
		for _, name := range c.Names() {
			tensor, _ := c.Tensor(name)
			wantSpan(t, tensor)
			got = append(got, string(elements(tensor)))
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%v gives %q", test, got)
		}
	}
	for _, shape := range [][]int{{8}, {4, 2, 1}, {2, 1, 4}} {
		if err := stacked(shape, denseStrides(shape)).Unstack("all", parts, graph.StackLayout{}); err == nil {
			t.Errorf("shape %v was cut into 2 × 2 matrices", shape)
		}
	}
	twice := stacked([]int{2, 2, 2}, []int{4, 2, 1})
	twice.tensors["c"] = Tensor{}
	if err := twice.Unstack("all", parts, graph.StackLayout{}); err == nil {
		t.Error("a view took the place of a stored tensor")
	}
}
