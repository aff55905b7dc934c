package autotp

import (
	"math"
	"slices"

	"github.com/cleave/cleave/models/graph"
)

// Experts returns those of a mixture's experts of which a rank holds a share. That is all of them, unless
// they are dealt out to teams of ranks. An action that is no mixture has none.
func (p *Plan) Experts(action *Action, rank int) Range {
	declared := action.Node.Declare()
	if declared.Rule != graph.Mixture {
		return Range{}
	}
	count, teams := declared.Router.Axis.Width(), max(p.teams[declared.Over], 1)
	team := rank / (p.Ranks / teams)
	return Range{count * team / teams, count * (team + 1) / teams}
}

// dealExperts cuts the inner axis of a mixture over each of some teams of ranks, where slices over all
// ranks would be too thin.
func (d *deriver) dealExperts(g *graph.Graph) {
	const leastRanks = 8
	for _, node := range g.Nodes {
		declared := node.Declare()
		inner := declared.Over
		if d.Ranks < leastRanks || d.deterministic || declared.Rule != graph.Mixture || d.isCut(inner) ||
			slices.ContainsFunc(g.Nodes, func(other *graph.Node) bool { return other.Axis == inner }) {
			continue
		}
		best := 1
		for teams := 2; teams <= min(d.Ranks, declared.Router.Axis.Width()); teams++ {
			if d.Ranks%teams == 0 && d.expertsTime(declared, teams) < d.expertsTime(declared, best) {
				best = teams
			}
		}
		d.teams[inner], d.shares[inner] = best, slices.Repeat(split(inner, d.Ranks/best), best)
	}
}

// expertsTime is what the busiest rank reads for a token, in rows of weights. Kernels round a slice out to
// multiples of 64, but a token's experts seldom fall evenly on the teams.
func (d *deriver) expertsTime(mixture graph.Declaration, teams int) float64 {
	const grain = 64
	rows := 0
	for _, share := range split(mixture.Over, d.Ranks/teams) {
		share = share.times(mixture.Over.Unit)
		rows = max(rows, grain*(ceilDiv(2*share.Len(), grain)+ceilDiv(share.From%grain+share.Len(), grain)))
	}
	// This is within a tenth of the expected maximum for the usual numbers of picks.
	mean := float64(mixture.Picks) / float64(teams)
	busiest := mean + 0.75*math.Sqrt(2*mean*(1-1/float64(teams))*math.Log(float64(teams)))
	return max(busiest, 1) * float64(rows)
}
