package main

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/bench"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

func TestRankProcessesSpeculateToTheReferenceTokens(t *testing.T) {
	model := tinyModel("llama-gqa")
	want := testmodel.ReadAnswers(t, model)
	generate := []string{"generate", "-m", model, "--ranks", "3", "--dtype", "fp32", "--ids", joinIDs(want.PromptIDs), "--max-new-tokens", "16", "--json"}
	for flags, steps := range map[string][2]int{
		"--speculate off":    {16, 16},
		"--speculate lookup": {1, 16},
		"--speculate draft --draft-dtype fp32 --draft-model " + model: {1, 6},
	} {
		got := jsonLines[cleave.Completion](t, succeed(t, "", append(generate, strings.Fields(flags)...)...))[0]
		if !slices.Equal(got.IDs, want.Greedy) || got.Steps < steps[0] || got.Steps > steps[1] {
			t.Errorf("%s: got %v in %d steps, want %v in %d to %d", flags, got.IDs, got.Steps, want.Greedy, steps[0], steps[1])
		}
	}
}

func TestBenchSpeculatesOnlyWhenAsked(t *testing.T) {
	model := tinyModel("llama-gqa")
	args := []string{"bench", "-m", model, "--prompt-tokens", "8", "--new-tokens", "60", "--rounds", "1", "--json"}
	if got := jsonLines[bench.Result](t, succeed(t, "", args...))[0]; got.GuessedTokens != 0 {
		t.Errorf("%d tokens were guessed unasked", got.GuessedTokens)
	}
	got := jsonLines[bench.Result](t, succeed(t, "", append(args, "--speculate", "draft", "--draft-model", model)...))[0]
	if got.AcceptedTokens == 0 || got.AcceptedTokens > got.GuessedTokens {
		t.Errorf("%d of %d guesses stood", got.AcceptedTokens, got.GuessedTokens)
	}
}

func TestMetricsCountGuesses(t *testing.T) {
	model := tinyModel("llama-gqa")
	command := cleaveCommand(t, "serve", "-m", model, "--port", "0", "--dtype", "fp32", "--speculate", "draft", "--draft-model", model, "--draft-dtype", "fp32")
	url, _ := startServer(t, command)
	defer func() {
		_ = command.Process.Signal(syscall.SIGTERM)
		_ = command.Wait()
	}()
	read := func(response *http.Response, err error) string {
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return string(body)
	}
	// The prompt gives one token, and the next step two guesses and the last.
	read(http.Post(url+"/v1/completions", "application/json", strings.NewReader(`{"prompt": [1, 2], "ignore_eos": true, "max_tokens": 4}`)))
	metrics := read(http.Get(url + "/metrics"))
	for _, want := range []string{"cleave_guessed_tokens_total 2\n", "cleave_accepted_tokens_total 2\n"} {
		if !strings.Contains(metrics, want) {
			t.Errorf("want %q in\n%s", want, metrics)
		}
	}
}
