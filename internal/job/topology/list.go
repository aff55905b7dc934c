package topology

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxCPUs is well above the kernel's own limit. It bounds masks and parsed lists.
const maxCPUs = 1 << 15

// ParseList reads a list such as "0,2-4" and returns its numbers in ascending order, each once.
func ParseList(text string) ([]int, error) {
	var ranges [][2]int
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.Atoi(strings.TrimSpace(from))
		last, err2 := strconv.Atoi(strings.TrimSpace(to))
		if err1 != nil || err2 != nil || first > last || last >= maxCPUs {
			return nil, fmt.Errorf("%q is not a number below %d or a rising range such as 2-4", item, maxCPUs)
		}
		ranges = append(ranges, [2]int{first, last})
	}
	slices.SortFunc(ranges, func(a, b [2]int) int { return a[0] - b[0] })
	var list []int
	next := 0
	for _, r := range ranges {
		for next = max(next, r[0]); next <= r[1]; next++ {
			list = append(list, next)
		}
	}
	return list, nil
}

// FormatList writes numbers as the kernel, taskset and numactl do: "0,2-4".
func FormatList(list []int) string {
	list = slices.Sorted(slices.Values(list))
	var items []string
	for i := 0; i < len(list); i++ {
		first := list[i]
		for i+1 < len(list) && list[i+1] == list[i]+1 {
			i++
		}
		item := strconv.Itoa(first)
		if list[i] != first {
			item += "-" + strconv.Itoa(list[i])
		}
		items = append(items, item)
	}
	return strings.Join(items, ",")
}

func intersect(a, b []int) []int {
	return slices.DeleteFunc(slices.Clone(a), func(n int) bool { return !slices.Contains(b, n) })
}
