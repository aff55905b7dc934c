package weights

import (
	"reflect"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/models/graph"
)

// CopiedBytes is the size of the weights of which each of a plan's ranks holds the same part. A lone
// rank has no copies.
func (m *Model) CopiedBytes(plan *autotp.Plan) (total int64) {
	if plan.Ranks == 1 {
		return 0
	}
	tables := map[string]bool{}
	for _, action := range plan.Actions {
		// Shares rise with the rank, so those between two equal ones are the same too.
		first := plan.Slices(action, 0)
		for i, slice := range plan.Slices(action, plan.Ranks-1) {
			switch {
			case !reflect.DeepEqual(slice, first[i]) || tables[slice.Tensor]:
			case slice.Width == 0:
				total += 4 * int64(slice.RowCount())
			default:
				total += m.Layout(Matrix{Parts: []autotp.Slice{slice}, Role: m.Role(action.Node)}).Bytes()
				tables[slice.Tensor] = action.Node.Declare().Rule == graph.Lookup // a tied head shares it
			}
		}
	}
	return total
}
