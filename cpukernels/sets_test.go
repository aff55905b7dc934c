package cpukernels_test

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	ck "github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/cpukernels/internal/avx512model"
)

// eachSet runs a test on every set of this CPU, and on the modelled AVX-512 sets.
func eachSet(t *testing.T, test func(t *testing.T, pool *ck.Pool)) {
	run := func(name string, pool *ck.Pool, err error) {
		t.Run(name, func(t *testing.T) {
			if err != nil {
				t.Fatal(err)
			}
			defer pool.Close()
			test(t, pool)
		})
	}
	for _, name := range ck.Supported() {
		pool, err := ck.New(ck.Options{Kernels: name, Threads: 3, Warn: func(warning string) { t.Error(warning) }})
		run(name, pool, err)
	}
	pool, err := ck.StartSet("avx512", 2, avx512model.Base)
	run("avx512-model", pool, err)
	pool, err = ck.StartSet("avx512bf16", 2, avx512model.Base, avx512model.VNNI, avx512model.BF16)
	run("avx512bf16-model", pool, err)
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

func TestABrokenSetGivesWayWithAWarning(t *testing.T) {
	best := ck.Supported()[0]
	ck.WithBrokenSet(func() {
		var warning string
		pool, err := ck.New(ck.Options{Warn: func(message string) { warning = message }})
		if err != nil {
			t.Fatal(err)
		}
		defer pool.Close()
		if pool.Kernels() != best || !strings.Contains(warning, "broken") || !strings.Contains(warning, "fp16") {
			t.Errorf("chose %s with the warning %q", pool.Kernels(), warning)
		}
	})
}

func TestAnAbsentSetIsAnError(t *testing.T) {
	if _, err := ck.New(ck.Options{Kernels: "mmx"}); err == nil || !strings.Contains(err.Error(), "portable") {
		t.Errorf("got %v, want an error that lists the sets", err)
	}
}
