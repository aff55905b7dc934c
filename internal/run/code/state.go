package code

import (
	"fmt"
	"slices"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/models/graph"
)

// A CacheGroup is the layers that keep the same kind of state. One page spans them all.
type CacheGroup struct {
	State     graph.State
	PageBytes int
}

// A CachePlace is where a layer's part of each page of its group starts.
type CachePlace struct{ Group, Offset int }

func (p CachePlace) String() string { return fmt.Sprintf("cache %d at %d", p.Group, p.Offset) }

// keep gives an action some bytes of each page, in the group that its operation declares.
func (c *lowerer) keep(action *autotp.Action, bytes int) CachePlace {
	state := action.Node.Declare().State
	group := slices.IndexFunc(c.Groups, func(g CacheGroup) bool { return g.State == state })
	if group < 0 {
		group, c.Groups = len(c.Groups), append(c.Groups, CacheGroup{State: state})
	}
	c.Groups[group].PageBytes += bytes
	return CachePlace{group, c.Groups[group].PageBytes - bytes}
}
