package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// A Comparison has a peer's median speeds, and cleave's over the peer's in the same round.
type Comparison struct {
	PrefillTokensPerS float64 `json:"prefill_tokens_per_s"`
	DecodeTokensPerS  float64 `json:"decode_tokens_per_s"`
	PrefillRatio      Spread  `json:"prefill_ratio"`
	DecodeRatio       Spread  `json:"decode_ratio"`
}

// A Spread sums up a figure over the rounds.
type Spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

type peerSpeeds struct{ prefill, decode float64 }

// runPeer takes the best of the settings that the peer's command line lists. It decodes after a
// prompt where it can, as cleave does: llama.cpp calls that -d, and ik_llama.cpp -gp.
func runPeer(ctx context.Context, o Options, threads int) (peerSpeeds, error) {
	prompt, generated := strconv.Itoa(o.PromptTokens), strconv.Itoa(o.NewTokens)
	help, _ := exec.CommandContext(ctx, o.Peer[0], "--help").CombinedOutput() // a broken peer fails below
	decode := []string{"-p", "0", "-n", generated}
	if bytes.Contains(help, []byte("-gp ")) {
		decode = []string{"-p", "0", "-n", "0", "-gp", prompt + "," + generated}
	} else if bytes.Contains(help, []byte("--n-depth")) {
		decode = append(decode, "-d", prompt)
	}
	var speeds peerSpeeds
	var err error
	if speeds.prefill, err = bestPeerSpeed(ctx, o.Peer, threads, "-p", prompt, "-n", "0"); err == nil {
		speeds.decode, err = bestPeerSpeed(ctx, o.Peer, threads, decode...)
	}
	return speeds, err
}

func bestPeerSpeed(ctx context.Context, peer []string, threads int, test ...string) (float64, error) {
	command := exec.CommandContext(ctx, peer[0], slices.Concat(peer[1:], test, []string{"-t", strconv.Itoa(threads), "-r", "1", "-o", "json"})...)
	var stderr strings.Builder
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
		return 0, fmt.Errorf("peer %s: %w: %s", peer[0], err, lines[len(lines)-1])
	}
	var tests []struct {
		TokensPerS float64 `json:"avg_ts"`
	}
	if err := json.Unmarshal(output, &tests); err != nil {
		return 0, fmt.Errorf("peer %s: its output is not llama-bench's JSON: %w", peer[0], err)
	}
	best := 0.0
	for _, test := range tests {
		best = max(best, test.TokensPerS)
	}
	if best == 0 {
		return 0, fmt.Errorf("peer %s: it reported no speed", peer[0])
	}
	return best, nil
}

func compare(rounds []round) *Comparison {
	spread := func(ratio func(round) float64) Spread {
		ratios := sorted(rounds, ratio)
		return Spread{median(rounds, ratio), ratios[0], ratios[len(ratios)-1]}
	}
	return &Comparison{
		PrefillTokensPerS: median(rounds, func(r round) float64 { return r.peer.prefill }),
		DecodeTokensPerS:  median(rounds, func(r round) float64 { return r.peer.decode }),
		PrefillRatio:      spread(func(r round) float64 { return r.prefill.tokenRate() / r.peer.prefill }),
		DecodeRatio:       spread(func(r round) float64 { return r.decode.tokenRate() / r.peer.decode }),
	}
}
