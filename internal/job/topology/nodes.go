package topology

import "slices"

// Node is the allowed part of a NUMA node.
type Node struct {
	Number, Cores int
	CPUs          []int // hyperthreads included
}

// Nodes lists the nodes that have allowed cores.
func (m *Machine) Nodes() []Node {
	var list []Node
	for _, cores := range m.coresByNode() {
		node := Node{Number: cores[0].node, Cores: len(cores)}
		for _, c := range cores {
			node.CPUs = append(node.CPUs, c.cpus...)
		}
		slices.Sort(node.CPUs)
		list = append(list, node)
	}
	return list
}
