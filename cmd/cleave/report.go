package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/klauspost/cpuid/v2"
	"github.com/spf13/cobra"

	"github.com/cleave/cleave/ccl"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/job/rank"
	"github.com/cleave/cleave/internal/job/topology"
	"github.com/cleave/cleave/internal/run/cuda"
)

// A report has what cleave finds on this host.
type report struct {
	Version string `json:"version"`
	Go      string `json:"go"`
	CPU     struct {
		Name         string `json:"name"`
		Architecture string `json:"architecture"`
	} `json:"cpu"`
	Kernels []component `json:"kernels"`
	// Topology is the part that the affinity mask and the cpuset allow.
	Topology struct {
		CPUs         []int      `json:"cpus"`
		Nodes        []numaNode `json:"nodes"`
		DefaultRanks int        `json:"default_ranks"`
	} `json:"topology"`
	Limits struct {
		CPUQuota        *float64 `json:"cpu_quota"`
		FreeBytes       int64    `json:"free_bytes"`
		MemoryLimitedBy string   `json:"memory_limited_by"`
		HugePages       string   `json:"huge_pages"`
	} `json:"limits"`
	OneCCL struct {
		component
		ccl.Library
	} `json:"oneccl"`
	CUDA struct {
		component
		cuda.Installation
	} `json:"cuda"`
}

type component struct {
	Name      string `json:"name"`
	Available bool   `json:"available"`
	// Advice says why it is not available, and how to get it.
	Advice string `json:"advice,omitempty"`
}

type numaNode struct {
	Node      int   `json:"node"`
	Cores     int   `json:"cores"`
	CPUs      []int `json:"cpus"`
	FreeBytes int64 `json:"free_bytes"`
}

func newReportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "report",
		Short:   "Show what cleave finds on this host, and how to get what it does not",
		Example: "  cleave report\n  cleave report --json",
		Args:    cobra.NoArgs,
	}
	asJSON := addJSONFlag(command)
	command.RunE = func(*cobra.Command, []string) error {
		r, err := newReport()
		if err != nil {
			return err
		}
		if *asJSON {
			return json.NewEncoder(os.Stdout).Encode(r)
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		r.print(table)
		return table.Flush()
	}
	return command
}

func newReport() (*report, error) {
	machine, err := topology.Read()
	if err != nil {
		return nil, err
	}
	r := &report{Version: rank.Version(), Go: runtime.Version(), Kernels: checkKernels()}
	r.CPU.Name, r.CPU.Architecture = strings.TrimSpace(cpuid.CPU.BrandName), runtime.GOARCH
	r.Topology.CPUs, r.Topology.DefaultRanks = machine.CPUs(), machine.DefaultRanks()
	for _, node := range machine.Nodes() {
		free, _ := machine.FreeMemory(node.Number)
		r.Topology.Nodes = append(r.Topology.Nodes, numaNode{node.Number, node.Cores, node.CPUs, free})
	}
	if quota, limited := machine.Quota(); limited {
		r.Limits.CPUQuota = &quota
	}
	r.Limits.FreeBytes, r.Limits.MemoryLimitedBy = machine.FreeMemory(-1)
	r.Limits.HugePages = hugePages()
	r.OneCCL.component = component{Name: "oneCCL", Available: true}
	if r.OneCCL.Library, err = ccl.LoadOneCCL(); err != nil {
		r.OneCCL.Available, r.OneCCL.Advice = false, err.Error()
	}
	r.CUDA.component = component{Name: "CUDA", Available: true}
	if r.CUDA.Installation, err = cuda.Survey(); err != nil {
		r.CUDA.Available, r.CUDA.Advice = false, err.Error()
	}
	return r, nil
}

// checkKernels runs the self-check of each set that the CPU has.
func checkKernels() []component {
	var sets []component
	for _, name := range kernelNames[1:] {
		set := component{Name: name, Advice: "it needs a CPU with these instructions"}
		if slices.Contains(cpukernels.Supported(), name) {
			set.Advice = ""
			pool, err := cpukernels.New(cpukernels.Options{Kernels: name, Warn: func(message string) { set.Advice += message }})
			if err != nil {
				set.Advice = err.Error()
			} else {
				set.Available = pool.Kernels() == name
				pool.Close()
			}
		}
		sets = append(sets, set)
	}
	return sets
}

const hugePagesFile = "/sys/kernel/mm/transparent_hugepage/enabled"

// hugePages returns the setting in force, which the file has in brackets.
func hugePages() string {
	text, _ := os.ReadFile(hugePagesFile)
	_, rest, found := strings.Cut(string(text), "[")
	if !found {
		return "unknown"
	}
	setting, _, _ := strings.Cut(rest, "]")
	return setting
}

func (r *report) print(table io.Writer) {
	line := func(name, format string, args ...any) { fmt.Fprintf(table, name+"\t"+format+"\n", args...) }
	line("cleave", "%s, built with %s", r.Version, r.Go)
	line("CPU", "%s (%s)", r.CPU.Name, r.CPU.Architecture)
	for _, set := range r.Kernels {
		if set.Available {
			line("Kernels "+set.Name, "yes")
		} else {
			line("Kernels "+set.Name, "no: %s", set.Advice)
		}
	}
	for _, node := range r.Topology.Nodes {
		line(fmt.Sprint("NUMA node ", node.Node), "%d cores, CPUs %s, %s free", node.Cores, topology.FormatList(node.CPUs), byteCount(node.FreeBytes))
	}
	line("Default ranks", "%d", r.Topology.DefaultRanks)
	if r.Limits.CPUQuota == nil {
		line("CPU quota", "none")
	} else {
		line("CPU quota", "%g CPUs", *r.Limits.CPUQuota)
	}
	if r.Limits.MemoryLimitedBy == "" {
		line("Memory", "unknown")
	} else {
		line("Memory", "%s free, limited by %s", byteCount(r.Limits.FreeBytes), r.Limits.MemoryLimitedBy)
	}
	if r.Limits.HugePages == "never" {
		line("Huge pages", "never; as root, write madvise to %s", hugePagesFile)
	} else {
		line("Huge pages", "%s", r.Limits.HugePages)
	}
	if r.OneCCL.Available {
		line("oneCCL", "%s, %s", r.OneCCL.Version, r.OneCCL.Path)
	} else {
		line("oneCCL", "%s", r.OneCCL.Advice)
	}
	if r.CUDA.Available {
		line("CUDA", "driver %s; NVRTC %s", r.CUDA.Driver, r.CUDA.NVRTC)
		line("cuBLAS", "%s", cmp.Or(r.CUDA.CuBLAS, "no: "+cuda.CuBLASAdvice))
	} else {
		line("CUDA", "%s", r.CUDA.Advice)
	}
	for _, gpu := range r.CUDA.GPUs {
		line(fmt.Sprint("GPU ", gpu.Index), "%s, %s, %s", gpu.Name, gpu.Architecture, byteCount(gpu.TotalBytes))
	}
}
