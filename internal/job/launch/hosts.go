package launch

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cleave/cleave/internal/files/textfile"
	"github.com/cleave/cleave/internal/job/topology"
)

// Host is a machine and its slots. Each slot runs one rank.
type Host struct {
	Name  string
	Slots []int // empty if a hostfile gave no count
}

// CheckRanks refuses a number of ranks that no job can have.
func CheckRanks(count int) error {
	if count < 1 || count > maxRanks {
		return fmt.Errorf("want 1 to %d ranks, not %d", maxRanks, count)
	}
	return nil
}

// NewHost returns a host with slots 0 to count-1.
func NewHost(name string, count int) (Host, error) {
	if err := CheckRanks(count); err != nil {
		return Host{}, err
	}
	h := Host{Name: name, Slots: make([]int, count)}
	for i := range h.Slots {
		h.Slots[i] = i
	}
	return h, nil
}

// hostLine also admits Open MPI's max_slots, which means nothing here. A name cannot start with a
// dash, which ssh would take for an option.
var hostLine = regexp.MustCompile(`(?i)^([\w:][\w.:@%-]*)(?: slots ?= ?(\d{1,9}))?(?: max[-_]slots ?= ?\d+)?$`)

// ReadHostfile reads lines of "name slots=N", with blank lines and # comments.
func ReadHostfile(path string) ([]Host, error) {
	lines, err := readLines(path)
	if err != nil {
		return nil, fmt.Errorf("hostfile: %w", err)
	}
	var hosts []Host
	for i, line := range lines {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.Join(strings.Fields(line), " "); line == "" {
			continue
		}
		host, err := parseHost(line)
		if err == nil && findHost(hosts, host.Name) >= 0 {
			err = fmt.Errorf("host %s is listed twice", host.Name)
		}
		if err != nil {
			return nil, fmt.Errorf("hostfile %s, line %d: %w", path, i+1, err)
		}
		hosts = append(hosts, host)
	}
	if len(hosts) == 0 {
		return nil, fmt.Errorf("hostfile %s lists no hosts", path)
	}
	return hosts, nil
}

func parseHost(line string) (Host, error) {
	match := hostLine.FindStringSubmatch(line)
	// One colon is MPICH's "name:2", not an IPv6 address.
	if match == nil || strings.Count(match[1], ":") == 1 {
		return Host{}, fmt.Errorf(`want "name slots=N", got %.80q`, line)
	}
	if match[2] == "" {
		return Host{Name: match[1]}, nil
	}
	count, _ := strconv.Atoi(match[2])
	return NewHost(match[1], count)
}

func readLines(path string) ([]string, error) {
	data, err := textfile.Read(path, 1<<20)
	if err != nil {
		return nil, err
	}
	// Files joined with cat keep their byte-order marks.
	plain := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(data))
	return strings.Split(plain, "\n"), nil
}

func findHost(hosts []Host, name string) int {
	return slices.IndexFunc(hosts, func(h Host) bool { return strings.EqualFold(h.Name, name) })
}

// Selection holds DeepSpeed's flags that choose among hosts and slots. Zero values choose all.
type Selection struct {
	Include, Exclude string // "host[:slot,slot]", joined by "@"
	Nodes            int    // keep the first so many hosts
	RanksPerHost     int    // replaces the hosts' slots
}

// Apply returns the chosen hosts, in their original order.
func (s Selection) Apply(hosts []Host) ([]Host, error) {
	hosts = slices.Clone(hosts)
	var err error
	switch {
	case s.Include != "" && s.Exclude != "":
		err = errors.New("--include and --exclude cannot be used together")
	case s.Include+s.Exclude != "" && (s.Nodes > 0 || s.RanksPerHost > 0):
		err = errors.New("--include and --exclude cannot be used with --num_gpus or --num_nodes")
	case s.Include != "":
		hosts, err = include(hosts, s.Include)
	case s.Exclude != "":
		hosts, err = exclude(hosts, s.Exclude)
	case s.Nodes > len(hosts):
		err = fmt.Errorf("--num_nodes %d needs a hostfile with that many hosts; there are %d", s.Nodes, len(hosts))
	case s.Nodes > 0:
		hosts = hosts[:s.Nodes]
	}
	if err != nil {
		return nil, err
	}
	for i, h := range hosts {
		if s.RanksPerHost > 0 {
			if hosts[i], err = NewHost(h.Name, s.RanksPerHost); err != nil {
				return nil, fmt.Errorf("--num_gpus: %w", err)
			}
		} else if len(h.Slots) == 0 {
			return nil, fmt.Errorf(`host %s has no "slots=N" in the hostfile: add it, or give --num_gpus`, h.Name)
		}
	}
	return hosts, nil
}

// include takes slots beyond a host's count, as DeepSpeed does: "localhost:0,1" means two ranks.
func include(hosts []Host, text string) ([]Host, error) {
	filter, err := parseFilter(hosts, text)
	if err != nil {
		return nil, fmt.Errorf("--include: %w", err)
	}
	var kept []Host
	for i, h := range hosts {
		if slots, ok := filter[i]; ok {
			kept = append(kept, Host{h.Name, slots})
		}
	}
	return kept, nil
}

func exclude(hosts []Host, text string) ([]Host, error) {
	filter, err := parseFilter(hosts, text)
	if err != nil {
		return nil, fmt.Errorf("--exclude: %w", err)
	}
	var kept []Host
	for i, h := range hosts {
		slots, named := filter[i]
		h.Slots = slices.Clone(h.Slots)
		for _, slot := range slots {
			at := slices.Index(h.Slots, slot)
			if at < 0 {
				return nil, fmt.Errorf("--exclude: host %s has no slot %d", h.Name, slot)
			}
			h.Slots = slices.Delete(h.Slots, at, at+1)
		}
		if !named || len(h.Slots) > 0 {
			kept = append(kept, h)
		}
	}
	if len(kept) == 0 {
		return nil, errors.New("--exclude leaves no slots")
	}
	return kept, nil
}

// parseFilter returns the named slots by host index.
func parseFilter(hosts []Host, text string) (map[int][]int, error) {
	filter := map[int][]int{}
	for item := range strings.SplitSeq(text, "@") {
		name, list, hasSlots := strings.Cut(item, ":")
		i := findHost(hosts, strings.TrimSpace(name))
		if i < 0 {
			return nil, fmt.Errorf("unknown host %q", name)
		}
		slots := hosts[i].Slots
		if hasSlots {
			var err error
			if slots, err = topology.ParseList(list); err != nil {
				return nil, fmt.Errorf("slots of %s: %w", name, err)
			}
		}
		filter[i] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(filter[i], slots))))
	}
	return filter, nil
}
