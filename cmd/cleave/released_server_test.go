package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// sharedParameters are all that both kinds of completion take, but for streaming.
const sharedParameters = `"n": 1, "return_token_ids": true, "max_tokens": 4, "min_tokens": 1, "ignore_eos": true, "stop": ["never"],
	"temperature": 0, "top_p": 0.9, "top_k": 5, "min_p": 0.1, "seed": 1,
	"repetition_penalty": 1.1, "presence_penalty": 0.1, "frequency_penalty": 0.1, "logit_bias": {"5": 1},
	"model": "any", "user": "u", "metadata": {}, "store": false, "service_tier": "auto", "safety_identifier": "s",
	"prompt_cache_key": "k", "prompt_cache_retention": "24h",
	"response_format": {"type": "text"}, "best_of": 1, "suffix": "", "tools": [], "functions": [], "tool_choice": "none",
	"function_call": "none", "parallel_tool_calls": false, "modalities": ["text"]`

const (
	textParameters = sharedParameters + `, "prompt": "hello", "logprobs": 2, "echo": true`
	chatParameters = sharedParameters + `, "max_completion_tokens": 4, "logprobs": true, "top_logprobs": 2, "messages": [
		{"role": "developer", "content": "hi", "name": "n"}, {"role": "user", "content": [{"type": "text", "text": "hello"}]},
		{"role": "assistant", "content": "hi", "tool_calls": [], "annotations": []}, {"role": "user", "content": "hello"}]`
	streamParameters = `, "stream": true, "stream_options": {"include_usage": true, "include_obfuscation": false}`
)

// The server refuses a field that it does not know, so a request that succeeds shows that it knows all.
var releasedExchanges = []struct {
	route, body string
	status      int
}{
	{"GET /health", "", 200},
	{"GET /metrics", "", 200},
	{"GET /v1/models", "", 200},
	{"GET /v1/models/our/tiny", "", 200},
	{"POST /v1/completions", "{" + textParameters + "}", 200},
	{"POST /v1/completions", "{" + textParameters + streamParameters + "}", 200},
	{"POST /v1/completions", `{"prompt": ["a", "b"], "stop": "never", "max_tokens": 1}`, 200},
	{"POST /v1/completions", `{"prompt": [1, 2], "max_tokens": 1}`, 200},
	{"POST /v1/completions", `{"prompt": [[1, 2], [3]], "max_tokens": 1}`, 200},
	{"POST /v1/completions", `{"prompt": "a", "no_such_field": 1}`, 400},
	{"POST /v1/chat/completions", "{" + chatParameters + "}", 200},
	{"POST /v1/chat/completions", "{" + chatParameters + streamParameters + "}", 200},
	{"POST /v1/weights/update", `{"path": "weights"}`, 200},
	{"POST /v1/adapter/load", `{"path": "adapter"}`, 200},
	{"POST /v1/adapter/unload", "", 200},
}

func TestReleasedRoutes(t *testing.T) {
	updates := t.TempDir()
	for name, from := range map[string]string{"weights": tinyModel("bloom"), "adapter": "../../testdata/adapters/bloom"} {
		if err := os.CopyFS(filepath.Join(updates, name), os.DirFS(from)); err != nil {
			t.Fatal(err)
		}
	}
	server := cleaveCommand(t, "serve", "-m", tinyModel("bloom"), "-t", tinyTokenizer, "--chat-template", "../../testdata/chat/template.jinja",
		"--dtype", "fp32", "--ranks", "1", "--port", "0", "--served-model-name", "our/tiny", "--update-dir", updates)
	server.Env = append(server.Env, apiKeyVariable+"=")
	url, _ := startServer(t, server)
	t.Cleanup(func() { _ = server.Wait() }) // the end of the test's context kills it

	f := facts{}
	for _, e := range releasedExchanges {
		status, contentType, reply := exchange(t, url, e.route, e.body)
		if status != e.status {
			t.Fatalf("%s: status %d, want %d: %s", e.route, status, e.status, reply)
		}
		f.add("%s gives %d in %s", e.route, status, contentType)
		subject := e.route + " error"
		if status == http.StatusOK {
			subject = e.route + " reply"
			for _, body := range jsonLines[any](t, strings.ReplaceAll(e.body, "\n", " ")) {
				f.addJSON(e.route+" request", "", body)
			}
		}
		switch contentType {
		case "application/json":
			f.addJSON(subject, "", jsonLines[any](t, reply)[0])
		case "text/event-stream":
			for line := range strings.Lines(reply) {
				if event, ok := strings.CutPrefix(line, "data: "); ok && event != "[DONE]\n" {
					f.addJSON(e.route+" event", "", jsonLines[any](t, event)[0])
				}
			}
		}
	}
	f.requireReleased(t, "routes.txt")
}

func exchange(t *testing.T, url, route, body string) (status int, contentType, reply string) {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, url+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	contentType, _, _ = strings.Cut(response.Header.Get("Content-Type"), ";")
	return response.StatusCode, contentType, string(data)
}
