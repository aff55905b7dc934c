package weights

import (
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/models/graph"
)

// someRows returns the slice of a matrix that has these of its layer's outputs.
func someRows(matrix graph.Tensor, outputs []int) autotp.Slice {
	slice := autotp.Entire(matrix)
	slice.Rows = nil
	for _, row := range outputs {
		if matrix.Rows.Total > 0 {
			row = matrix.Rows.At(row)
		}
		slice.Rows = append(slice.Rows, autotp.Range{From: row, To: row + 1})
	}
	return slice
}

// spreadOver returns at most so many numbers below a limit, equally far apart.
func spreadOver(limit, most int) []int {
	numbers := make([]int, min(limit, most))
	for i := range numbers {
		numbers[i] = i * limit / len(numbers)
	}
	return numbers
}

// eachRow passes the rows of a slice of someRows to visit, which must not keep them.
func (m *Model) eachRow(slice autotp.Slice, visit func(row []float32)) error {
	tensor, err := m.Source.Floats(slice)
	var row []float32
	for i := 0; i < len(slice.Rows) && err == nil; i++ {
		row = source.RowsOf(tensor, slice.Rows[i]).Transposed(slice.Width).AppendColumn(row[:0])
		visit(row)
	}
	return err
}

func (m *Model) hasFloats(matrix graph.Tensor) bool {
	return m.Source.Codes(autotp.Entire(matrix)) == nil
}

func median[T float32 | float64](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
