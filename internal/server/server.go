// Package server offers a model over HTTP, in the forms of OpenAI's and Anthropic's APIs. docs/serving.md lists the
// routes, parameters and limits.
package server

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/cleave/cleave"
)

// Options configure a Server. The limits have to be positive.
type Options struct {
	// Name is the model's in responses.
	Name string
	// APIKey, if set, is the bearer token or the x-api-key for every route but /health.
	APIKey string
	// MaxBodyBytes bounds a request's body, and MaxQueue the completions that run or wait.
	MaxBodyBytes int64
	MaxQueue     int
	// DrainTimeout is how long open requests may go on once the server has to stop.
	DrainTimeout time.Duration
	// UpdateDir, if set, turns on the routes that change the weights. They read only below it.
	UpdateDir string
}

// clientTimeout is how long a client may take to send a request, or to take a piece of the response.
const clientTimeout = time.Minute

// A Server is the http.Handler of one model.
type Server struct {
	*http.ServeMux
	model   *cleave.Model
	options Options
	started time.Time
	metrics *serverMetrics
	spell   func(id int) string

	mu     sync.Mutex
	queued int
}

// New returns a server for a model, which stays the caller's to close.
func New(model *cleave.Model, options Options) *Server {
	s := &Server{ServeMux: http.NewServeMux(), model: model, options: options, started: time.Now(), metrics: newMetrics(model), spell: speller(model)}
	s.route(http.MethodGet, healthPath, s.health)
	s.route(http.MethodGet, "/metrics", s.metrics.write)
	s.route(http.MethodGet, "/v1/models", s.listModels)
	s.route(http.MethodGet, "/v1/models/{name...}", s.getModel)
	s.route(http.MethodPost, "/v1/completions", s.completeText)
	s.route(http.MethodPost, "/v1/chat/completions", s.completeChat)
	s.route(http.MethodPost, "/v1/responses", s.respond)
	s.route(http.MethodPost, messagesPath, s.createMessage)
	s.route(http.MethodPost, messagesPath+"/count_tokens", s.countTokens)
	if options.UpdateDir != "" {
		s.routeUpdates()
	}
	s.route("", "/", func(_ *response, r *http.Request) error {
		return refuse(http.StatusNotFound, "unknown_url", "there is no route %.200q", r.URL.Path)
	})
	return s
}

const healthPath = "/health"

// route adds a handler behind the checks that all share. Its error becomes the response.
func (s *Server) route(method, path string, handle func(*response, *http.Request) error) {
	s.HandleFunc(path, func(writer http.ResponseWriter, r *http.Request) {
		w := &response{writer: writer, errorBody: openAIError}
		if strings.HasPrefix(r.URL.Path, messagesPath) {
			w.errorBody = anthropicError
		}
		r.Body = http.MaxBytesReader(writer, r.Body, s.options.MaxBodyBytes)
		var err error
		switch {
		case path != healthPath && !s.authorized(r):
			writer.Header().Set("WWW-Authenticate", "Bearer")
			err = refuse(http.StatusUnauthorized, "invalid_api_key", "the API key is missing or wrong")
		case method != "" && r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet):
			writer.Header().Set("Allow", method)
			err = refuse(http.StatusMethodNotAllowed, "method_not_allowed", "this route takes %s", method)
		case new(http.CrossOriginProtection).Check(r) != nil: // any web page can reach a loopback port
			err = refuse(http.StatusForbidden, "cross_origin", "requests from web pages of another origin are refused")
		default:
			err = handle(w, r)
		}
		status := http.StatusOK
		if err != nil {
			failure := s.explain(err)
			status = failure.status
			w.fail(failure)
		}
		s.metrics.countRequest(path, status)
	})
}

func (s *Server) authorized(r *http.Request) bool {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	matches := func(key string) bool {
		got, want := sha256.Sum256([]byte(key)), sha256.Sum256([]byte(s.options.APIKey))
		return subtle.ConstantTimeCompare(got[:], want[:]) == 1
	}
	return s.options.APIKey == "" || strings.EqualFold(scheme, "Bearer") && matches(key) || matches(r.Header.Get("X-Api-Key"))
}

// admit takes places in the queue, which the caller gives back with leave.
func (s *Server) admit(count int) (leave func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch limit := s.options.MaxQueue; {
	case count > limit:
		return nil, invalid("n", "the request asks for %d completions and the server's queue holds %d", count, limit)
	case s.queued+count > limit:
		return nil, refuse(http.StatusTooManyRequests, "queue_full", "the queue of %d completions is full; try again later", limit)
	}
	s.queued += count
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.queued -= count
	}, nil
}

func (s *Server) health(w *response, _ *http.Request) error {
	if err := s.model.Err(); err != nil {
		return err
	}
	return w.json(object{"status": "ok"})
}

func (s *Server) card() object {
	return object{"id": s.options.Name, "object": "model", "created": s.started.Unix(), "owned_by": "cleave"}
}

func (s *Server) listModels(w *response, _ *http.Request) error {
	return w.json(object{"object": "list", "data": []object{s.card()}})
}

func (s *Server) getModel(w *response, r *http.Request) error {
	if name := r.PathValue("name"); name != s.options.Name {
		return refuse(http.StatusNotFound, "model_not_found", "there is no model %.200q", name)
	}
	return w.json(s.card())
}

var errShutdown = refuse(http.StatusServiceUnavailable, "shutting_down", "the server is shutting down")

// Serve answers requests until ctx ends, and then lets the open ones finish. If the model is lost,
// they fail, and Serve returns why.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	requests, abort := context.WithCancelCause(context.Background())
	defer abort(errShutdown)
	server := &http.Server{Handler: s, ReadTimeout: clientTimeout, BaseContext: func(net.Listener) context.Context { return requests }}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-s.model.Done():
	case <-ctx.Done():
	}

	const lastWords = time.Second // for aborted requests to send their errors
	drained := make(chan error, 1)
	go func() { drained <- server.Shutdown(requests) }()
	select {
	case <-drained:
		return s.model.Err()
	case <-s.model.Done():
		abort(s.model.Err())
	case <-time.After(s.options.DrainTimeout):
		abort(errShutdown)
	}
	grace, cancel := context.WithTimeout(context.Background(), lastWords)
	defer cancel()
	_ = server.Shutdown(grace) // Close ends what is left
	return s.model.Err()
}
