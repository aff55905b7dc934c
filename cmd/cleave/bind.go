package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave/internal/job/launch"
	"github.com/cleave/cleave/internal/job/topology"
)

type bindFlags struct {
	ranks, rank      int
	coreList, format string
	json             bool
}

// rankBinding is one rank in the output of cleave bind --json.
type rankBinding struct {
	Rank     int   `json:"rank"`
	CPUs     []int `json:"cpus"`
	Siblings []int `json:"siblings"`
	Node     int   `json:"node"`
	Crowded  bool  `json:"crowded"`
}

// bindFormats write a rank as one line, for scripts.
var bindFormats = map[string]func(rankBinding) string{
	"taskset": func(b rankBinding) string { return "-c " + topology.FormatList(b.CPUs) },
	"numactl": func(b rankBinding) string {
		args := "--physcpubind=" + topology.FormatList(b.CPUs)
		if b.Node >= 0 {
			args += " --preferred=" + strconv.Itoa(b.Node)
		}
		return args
	},
	"env": func(b rankBinding) string {
		return strings.Join(launch.BoundEnv(topology.Share{CPUs: b.CPUs, Crowded: b.Crowded}), " ")
	},
}

func newBindCommand() *cobra.Command {
	var f bindFlags
	cmd := &cobra.Command{
		Use:   "bind",
		Short: "Print each rank's cores and memory node",
		Example: `  cleave bind --ranks 2
  taskset $(cleave bind --ranks 2 --rank 1 --format taskset) PROGRAM`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usagef("unexpected argument %q", args[0])
			}
			if f.format != "table" && bindFormats[f.format] == nil {
				return usagef("--format %q: want table, taskset, numactl or env", f.format)
			}
			if !cmd.Flags().Changed("ranks") {
				machine, err := topology.Read()
				if err != nil {
					return err
				}
				f.ranks = machine.DefaultRanks()
			}
			bindings, err := f.bindings()
			if err != nil {
				return err
			}
			return f.print(cmd.OutOrStdout(), bindings)
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&f.ranks, "ranks", 0, "ranks on this host (default: one per NUMA node)")
	flags.IntVar(&f.rank, "rank", -1, "print only this rank; -1 for all")
	flags.StringVar(&f.coreList, "bind-core-list", "", "share out only these `CPUs`, as in 0,2-4")
	flags.StringVar(&f.format, "format", "table", "table, or a line of arguments a rank for taskset, numactl or env")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func parseCoreList(text string) ([]int, error) {
	if text == "" {
		return nil, nil
	}
	cpus, err := topology.ParseList(text)
	if err != nil {
		return nil, fmt.Errorf("--bind_core_list: %w", err)
	}
	return cpus, nil
}

func (f *bindFlags) bindings() ([]rankBinding, error) {
	if err := launch.CheckRanks(f.ranks); err != nil {
		return nil, usagef("--ranks: %w", err)
	}
	if f.rank < -1 || f.rank >= f.ranks {
		return nil, usagef("--rank %d: the ranks are 0 to %d", f.rank, f.ranks-1)
	}
	cpus, err := parseCoreList(f.coreList)
	if err != nil {
		return nil, usageError{err}
	}
	shares, err := launch.Shares(f.ranks, cpus)
	if err != nil {
		return nil, err
	}
	var bindings []rankBinding
	for rank, s := range shares {
		if f.rank < 0 || f.rank == rank {
			bindings = append(bindings, rankBinding{rank, s.CPUs, append([]int{}, s.Siblings...), s.Node, s.Crowded})
		}
	}
	return bindings, nil
}

func (f *bindFlags) print(out io.Writer, bindings []rankBinding) error {
	if f.json {
		return json.NewEncoder(out).Encode(map[string]any{"ranks": bindings})
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if format := bindFormats[f.format]; format != nil {
		for _, b := range bindings {
			fmt.Fprintln(w, format(b))
		}
		return w.Flush()
	}
	fmt.Fprintln(w, "RANK\tCPUS\tNODE\tTASKSET\tNUMACTL")
	for _, b := range bindings {
		node := "any"
		if b.Node >= 0 {
			node = strconv.Itoa(b.Node)
		}
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%s\n", b.Rank, topology.FormatList(b.CPUs), node,
			bindFormats["taskset"](b), bindFormats["numactl"](b))
	}
	if bindings[0].Crowded {
		fmt.Fprintln(w, "There are more ranks than cores or CPU quota, so they will take turns.")
	}
	return w.Flush()
}
