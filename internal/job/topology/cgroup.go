package topology

import (
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
)

// cgroups locates the process in each hierarchy. Hosts may mix versions 1 and 2, so every reader
// tries the file names of both.
type cgroups struct {
	root fs.FS
	// dirs holds, per version 1 controller and under "" for version 2, the process's own
	// directory and then its visible ancestors, whose limits apply too.
	dirs map[string][]string
}

var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

func findCgroups(root fs.FS) cgroups {
	c := cgroups{root: root, dirs: map[string][]string{}}
	mounts := readText(root, "proc/self/mountinfo")
	for line := range strings.Lines(readText(root, "proc/self/cgroup")) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(parts) != 3 {
			continue
		}
		for controller := range strings.SplitSeq(parts[1], ",") {
			c.dirs[controller] = cgroupDirs(mounts, controller, parts[2])
		}
	}
	return c
}

func cgroupDirs(mounts, controller, group string) []string {
	var dirs []string
	for line := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(line, " - ")
		place, kind := strings.Fields(before), strings.Fields(after)
		if len(place) < 5 || len(kind) < 3 {
			continue
		}
		v1 := kind[0] == "cgroup" && slices.Contains(strings.Split(kind[2], ","), controller)
		v2 := kind[0] == "cgroup2" && controller == ""
		// A container may have only its own subtree mounted.
		subtree := strings.TrimSuffix(unescapeMount.Replace(place[3]), "/")
		below, inside := strings.CutPrefix(group+"/", subtree+"/")
		if !v1 && !v2 || !inside || strings.HasPrefix(below, "../") {
			continue
		}
		mountPoint := unescapeMount.Replace(place[4])
		for dir := path.Clean("/" + below); ; dir = path.Dir(dir) {
			dirs = append(dirs, path.Join(".", mountPoint, dir))
			if dir == "/" {
				break
			}
		}
	}
	return dirs
}

func (c cgroups) number(dir, name string) (int64, bool) {
	n, err := strconv.ParseInt(readText(c.root, dir+"/"+name), 10, 64)
	return n, err == nil
}

// cpuset returns the CPUs of the nearest cgroup that names any, or nil.
func (c cgroups) cpuset() []int {
	for _, dir := range slices.Concat(c.dirs["cpuset"], c.dirs[""]) {
		for _, name := range []string{"cpuset.effective_cpus", "cpuset.cpus.effective"} {
			if cpus := readList(c.root, dir+"/"+name); cpus != nil {
				return cpus
			}
		}
	}
	return nil
}

// quota returns the tightest limit on CPU time, in CPUs.
func (c cgroups) quota() float64 {
	least := math.Inf(1)
	limit := func(runtime, period string) {
		r, _ := strconv.ParseFloat(runtime, 64) // "max" and -1 mean no limit
		p, _ := strconv.ParseFloat(period, 64)
		if r > 0 && p > 0 {
			least = min(least, r/p)
		}
	}
	for _, dir := range c.dirs["cpu"] {
		limit(readText(c.root, dir+"/cpu.cfs_quota_us"), readText(c.root, dir+"/cpu.cfs_period_us"))
	}
	for _, dir := range c.dirs[""] {
		runtime, period, _ := strings.Cut(readText(c.root, dir+"/cpu.max"), " ")
		limit(runtime, period)
	}
	return least
}

// memoryHeadroom returns the least room under any memory limit, counting page cache as free.
func (c cgroups) memoryHeadroom() int64 {
	least := int64(math.MaxInt64)
	limit := func(dir string, bytes int64, usageFile string, cacheKeys ...string) {
		usage, _ := c.number(dir, usageFile)
		cache := sumFields(readText(c.root, dir+"/memory.stat"), cacheKeys...)
		least = min(least, max(0, bytes-max(0, usage-cache)))
	}
	for _, dir := range c.dirs["memory"] {
		bytes, ok := c.number(dir, "memory.limit_in_bytes")
		// This one includes the limits of ancestors that a container cannot see.
		if inherited := sumFields(readText(c.root, dir+"/memory.stat"), "hierarchical_memory_limit"); inherited > 0 {
			bytes, ok = inherited, true
		}
		if ok {
			limit(dir, bytes, "memory.usage_in_bytes", "total_active_file", "total_inactive_file")
		}
	}
	for _, dir := range c.dirs[""] {
		// Above memory.high a process is not killed, but swapped out or throttled until it seems to hang.
		for _, name := range []string{"memory.max", "memory.high"} {
			if bytes, ok := c.number(dir, name); ok {
				limit(dir, bytes, "memory.current", "active_file", "inactive_file", "slab_reclaimable")
			}
		}
	}
	return least
}
