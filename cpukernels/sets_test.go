package cpukernels_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	ck "github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/cpukernels/internal/isamodel"
)

// models has the modelled sets, by the name of the real one.
var models = func() map[string]*ck.Set {
	sets := map[string]*ck.Set{}
	for _, model := range isamodel.Sets {
		sets[model.Name] = ck.NewSet(model.Name+"-model", model.Fills...)
	}
	return sets
}()

// startSet fails if the set does not pass its self-check.
func startSet(t *testing.T, name string, threads int) *ck.Pool {
	pool, err := ck.New(ck.Options{Kernels: name, Threads: threads, Warn: func(warning string) { t.Fatal(warning) }})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool
}

func startModel(t *testing.T, name string) *ck.Pool {
	ck.Offer(t, models[name])
	return startSet(t, name+"-model", 2)
}

// eachSet runs a test on every set of this CPU, and on the modelled sets.
func eachSet(t *testing.T, test func(t *testing.T, pool *ck.Pool)) {
	for _, name := range ck.Supported() {
		t.Run(name, func(t *testing.T) { test(t, startSet(t, name, 3)) })
	}
	for _, model := range isamodel.Sets {
		t.Run(model.Name+"-model", func(t *testing.T) { test(t, startModel(t, model.Name)) })
	}
}

func newArena(t testing.TB, size int64) *ck.Arena {
	arena, err := ck.NewArena(size)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { arena.Close() })
	return arena
}

// guarded returns rows of NaN that end at a page which faults when touched.
func guarded(t testing.TB, count, width, stride int) ck.Rows {
	page, floats := unix.Getpagesize(), max(count*stride, 1)
	size := (4*floats + page - 1) / page * page
	memory, err := unix.Mmap(-1, 0, size+page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err == nil {
		err = unix.Mprotect(memory[size:], unix.PROT_NONE)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	data := unsafe.Slice((*float32)(unsafe.Pointer(&memory[size-4*floats])), floats)
	for i := range data {
		data[i] = float32(math.NaN())
	}
	return ck.Rows{Data: data, Count: count, Width: width, Stride: stride}
}

func normalRows(t testing.TB, random *rand.Rand, count, width int) ck.Rows {
	rows := guarded(t, count, width, width)
	for i := range rows.Data {
		rows.Data[i] = float32(random.NormFloat64())
	}
	return rows
}

func requireClose(t *testing.T, what string, got float32, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(float64(got)-want) <= tolerance) {
		t.Fatalf("%s: got %v, want %v ± %v", what, got, want, tolerance)
	}
}

// The subtest's name tells `make check-isa` which set an emulated CPU got.
func TestTheBestSetIsChosen(t *testing.T) {
	best := ck.Supported()[0]
	t.Run(best, func(t *testing.T) {
		if got := startSet(t, "auto", 1).Kernels(); got != best {
			t.Errorf("chose %s", got)
		}
	})
}

func TestASetThatFailsItsCheckGivesWayWithAWarning(t *testing.T) {
	best := ck.Supported()[0]
	for cause, set := range map[string]*ck.Set{
		"broken kernels: a product in fp16":     ck.BrokenSet(),
		"refused kernels: not for you":          ck.RefusedSet(errors.New("not for you")),
		"uneven kernels: a product in bf16 has": ck.UnevenSet(models["amx"], isamodel.Sets[1].Fills...),
	} {
		t.Run(cause, func(t *testing.T) {
			ck.Offer(t, set)
			var warning string
			pool, err := ck.New(ck.Options{Warn: func(message string) { warning = message }})
			if err != nil {
				t.Fatal(err)
			}
			defer pool.Close()
			if pool.Kernels() != best || !strings.Contains(warning, cause) {
				t.Errorf("chose %s with the warning %q", pool.Kernels(), warning)
			}
		})
	}
}

func TestAnAbsentSetIsAnError(t *testing.T) {
	if _, err := ck.New(ck.Options{Kernels: "mmx"}); err == nil || !strings.Contains(err.Error(), "portable") {
		t.Errorf("got %v, want an error that lists the sets", err)
	}
}
