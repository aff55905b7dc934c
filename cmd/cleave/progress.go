package main

import (
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/sys/unix"
)

func isTerminal(file *os.File) bool {
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}

// progressBars draws on stderr if it is a terminal. A log gets one line for each large download.
type progressBars struct {
	mu     sync.Mutex
	screen *mpb.Progress
	bars   map[string]*mpb.Bar
}

func (p *progressBars) update(task string, done, total int64) {
	const worthShowing = 8 << 20
	p.mu.Lock()
	defer p.mu.Unlock()
	bar, seen := p.bars[task]
	if !seen && total >= worthShowing {
		bar = p.add(task, total)
	}
	if bar != nil {
		bar.SetCurrent(done)
	}
}

func (p *progressBars) add(task string, total int64) (bar *mpb.Bar) {
	if isTerminal(os.Stderr) {
		if p.screen == nil {
			p.screen = mpb.New(mpb.WithOutput(os.Stderr), mpb.WithWidth(40))
		}
		bar = p.screen.AddBar(total, mpb.BarRemoveOnComplete(),
			mpb.PrependDecorators(decor.Name(task, decor.WCSyncSpaceR)),
			mpb.AppendDecorators(decor.CountersKibiByte("% .0f / % .0f")))
	} else if task != "loading" && task != "quantizing" {
		fmt.Fprintf(os.Stderr, "downloading %s (%s)\n", task, byteCount(total))
	}
	if p.bars == nil {
		p.bars = map[string]*mpb.Bar{}
	}
	p.bars[task] = bar
	return bar
}

func (p *progressBars) warn(message string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var out io.Writer = os.Stderr
	if p.screen != nil {
		out = p.screen
	}
	fmt.Fprintln(out, warningPrefix+message)
}

// close wipes the bars.
func (p *progressBars) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.screen != nil {
		for _, bar := range p.bars {
			bar.Abort(true)
		}
		p.screen.Wait()
	}
	p.screen, p.bars = nil, nil
}

func byteCount(n int64) string { return fmt.Sprintf("% .1f", decor.SizeB1024(n)) }
