package source

import (
	"maps"
	"slices"
	"strings"

	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/quant"
	"github.com/cleave/cleave/models/graph"
)

// Skipped returns the beginnings of the names of the tensors in dir that the part does not need. It
// leaves a faulty config for Open to report.
func (p Part) Skipped(dir string) []string {
	if config, err := p.readConfig(dir, nil); err == nil {
		return config.Graph.Skipped
	}
	return nil
}

// adoptNames gives the tensors of a checkpoint in another layout the names that the graph uses.
func adoptNames(files *checkpoint.Checkpoint, g *graph.Graph) error {
	for _, name := range files.Names() {
		files.Rename(name, g.Respell(name))
	}
	for _, dropped := range []string{"", g.Prefix} {
		for alias, name := range g.Aliases {
			files.Rename(strings.TrimPrefix(alias, dropped), strings.TrimPrefix(name, dropped))
		}
		for _, stack := range slices.Sorted(maps.Keys(g.Stacks)) {
			if err := unstack(files, strings.TrimPrefix(stack, dropped), g.Stacks[stack], g.StackLayouts[stack]); err != nil {
				return err
			}
		}
	}
	return nil
}

// unstack takes a stack of floats, or the two in which MXFP4 holds it.
func unstack(files *checkpoint.Checkpoint, stack string, parts [][]string, layout graph.StackLayout) error {
	for _, suffix := range []string{quant.BlocksSuffix, quant.ScalesSuffix} {
		if _, found := files.Tensor(stack + suffix); !found {
			continue
		}
		named := make([][]string, len(parts))
		for i, names := range parts {
			for _, name := range names {
				named[i] = append(named[i], name+suffix)
			}
		}
		if err := files.Unstack(stack+suffix, named, graph.StackLayout{Alternate: layout.Alternate}); err != nil {
			return err
		}
	}
	return files.Unstack(stack, parts, layout)
}
