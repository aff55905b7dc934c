package quant

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
)

// The kernels want each group's inputs side by side, and a group size that is a power of two from
// leastGroup up. Any other matrix has its columns sorted by group, and each group padded.
const leastGroup = 32

func packable(group int) bool { return group >= leastGroup && group&(group-1) == 0 }

// plainGroup is the kernels' group size for columns in stored order, or 0 if they need sorting.
func (m *Matrix) plainGroup() int {
	switch group := cmp.Or(m.grid, m.group); {
	case m.groupOf != nil || m.described && m.reordered:
		return 0
	case packable(group):
		return group
	case group >= m.Width:
		return max(leastGroup, 1<<bits.Len(uint(m.Width-1)))
	}
	return 0
}

// Window widens a range of columns to multiples of align, within a width.
func Window(columns autotp.Range, align, width int) autotp.Range {
	return autotp.Range{From: columns.From / align * align, To: min(roundUp(columns.To, align), width)}
}

// window is the columns to unpack for those that a rank keeps, in stored order.
func (m *Matrix) window(columns autotp.Range) autotp.Range {
	const mostBlock = 128
	if m.plainGroup() >= m.Width { // one group, which may start anywhere
		return Window(columns, mostBlock, m.Width)
	}
	return Window(columns, m.plainGroup(), m.Width)
}

// block is the size to which sorted groups are padded. A cut leaves a rank uneven parts of them.
func (m *Matrix) block(columns autotp.Range) int {
	if columns.Len() == m.Width && packable(m.group) && m.group <= m.Width {
		return m.group
	}
	return leastGroup
}

// members returns a rank's columns by group.
func (m *Matrix) members(columns autotp.Range) [][]int {
	members := make([][]int, m.groups())
	for column := columns.From; column < columns.To; column++ {
		members[m.groupAt(column)] = append(members[m.groupAt(column)], column)
	}
	return members
}

// Layout returns the format and inputs of the packed codes, but not their outputs. Where the order
// of the inputs is not known, it gives the most that they can take.
func (m *Matrix) Layout(columns autotp.Range) cpukernels.Layout {
	layout := cpukernels.Layout{Format: m.Format(), Group: m.block(columns), ShortGrids: m.shortGrids}
	switch count := columns.Len(); {
	case count == 0:
	case m.plainGroup() > 0:
		layout.Group, layout.FirstInput, layout.Inputs = m.plainGroup(), columns.From-m.window(columns).From, count
	case m.described && m.reordered:
		worst := count + min(count, m.groups())*(layout.Group-1)
		layout.Inputs = min(worst/layout.Group*layout.Group, m.groups()*roundUp(m.group, layout.Group))
	default:
		for _, members := range m.members(columns) {
			layout.Inputs += roundUp(len(members), layout.Group)
		}
	}
	return layout
}

// Stackable reports whether the codes of two matrices can be packed as one.
func (m *Matrix) Stackable(other *Matrix) bool {
	unknownOrder := m.described && m.reordered
	return m == other || m.scheme == other.scheme && !unknownOrder && slices.Equal(m.groupOf, other.groupOf)
}

// A selection is what the kernels get of a matrix.
type selection struct {
	// columns and groups have the stored index of each of the kernels' columns and groups.
	columns, groups []int
	// order is that of cpukernels.Weights.
	order []int32
}

func (m *Matrix) pick(columns autotp.Range) (s selection) {
	if columns.Len() == 0 {
		return s
	}
	if group := m.plainGroup(); group > 0 {
		s.columns = span(m.window(columns))
		for run := range slices.Chunk(s.columns, group) {
			s.groups = append(s.groups, m.groupAt(run[0]/group*group))
		}
		return s
	}
	block := m.block(columns)
	for group, members := range m.members(columns) {
		for run := range slices.Chunk(members, block) {
			s.groups = append(s.groups, group)
			for _, column := range run {
				s.columns, s.order = append(s.columns, column), append(s.order, int32(column-columns.From))
			}
			s.pad(block-len(run), columns.From)
		}
	}
	for inputs := m.Layout(columns).Inputs; len(s.columns) < inputs; { // noise takes the most that it can
		s.groups = append(s.groups, 0)
		s.pad(block, columns.From)
	}
	return s
}

// pad adds copies of any column. They meet activations of zero.
func (s *selection) pad(count, column int) {
	for range count {
		s.columns, s.order = append(s.columns, column), append(s.order, -1)
	}
}
