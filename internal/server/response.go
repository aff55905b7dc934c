package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cleave/cleave"
)

// An object is a JSON object of a response.
type object = map[string]any

// A response is one JSON value, or a stream of events. Its status is open until the first write.
type response struct {
	writer  http.ResponseWriter
	started bool
	// errorBody gives an error the route's form. lastWords, if set, does so for a stream of named events.
	errorBody, lastWords func(*apiError) object
}

// errClientGone has the status that proxies log for it. No client reads it.
var errClientGone = refuse(499, "client_gone", "the client has gone")

func (w *response) write(status int, contentType string, data []byte) error {
	control := http.NewResponseController(w.writer)
	_ = control.SetWriteDeadline(time.Now().Add(clientTimeout)) // if it fails, so does the write
	if !w.started {
		w.started = true
		w.writer.Header().Set("Content-Type", contentType)
		w.writer.Header().Set("Cache-Control", "no-cache")
		w.writer.WriteHeader(status)
	}
	if _, err := w.writer.Write(data); err != nil || contentType == eventStream && control.Flush() != nil {
		return errClientGone
	}
	return nil
}

const eventStream = "text/event-stream"

func (w *response) json(value object) error { return w.jsonWithStatus(http.StatusOK, value) }

func (w *response) jsonWithStatus(status int, value object) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.write(status, "application/json", append(data, '\n'))
}

func (w *response) event(value object) error { return w.eventAfter("", value) }

func (w *response) namedEvent(value object) error {
	return w.eventAfter(fmt.Sprintf("event: %s\n", value["type"]), value)
}

func (w *response) eventAfter(heading string, value object) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.write(http.StatusOK, eventStream, fmt.Appendf(nil, "%sdata: %s\n\n", heading, data))
}

func (w *response) endEvents() error {
	return w.write(http.StatusOK, eventStream, []byte("data: [DONE]\n\n"))
}

// fail sends an error: as the last event if a stream has begun. If that fails, there is no one to tell.
func (w *response) fail(e *apiError) {
	if e.status == http.StatusTooManyRequests {
		w.writer.Header().Set("Retry-After", "1")
	}
	switch {
	case !w.started:
		_ = w.jsonWithStatus(e.status, w.errorBody(e))
	case w.lastWords != nil:
		_ = w.namedEvent(w.lastWords(e))
	default:
		_ = w.event(w.errorBody(e))
	}
}

func openAIError(e *apiError) object {
	body := object{"message": e.message, "type": "invalid_request_error", "param": nil, "code": e.code}
	if e.param != "" {
		body["param"] = e.param
	}
	if e.status == http.StatusTooManyRequests {
		body["type"] = "rate_limit_error"
	} else if e.status >= http.StatusInternalServerError {
		body["type"] = "server_error"
	}
	return object{"error": body}
}

// An apiError is an error in OpenAI's form.
type apiError struct {
	status               int
	code, param, message string
}

func (e *apiError) Error() string { return e.message }

func refuse(status int, code, format string, args ...any) *apiError {
	return &apiError{status: status, code: code, message: fmt.Sprintf(format, args...)}
}

func invalid(param, format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, "invalid_value", param, param + ": " + fmt.Sprintf(format, args...)}
}

func unsupported(param string) *apiError {
	return &apiError{http.StatusBadRequest, "unsupported_parameter", param, param + " is not supported"}
}

// clientErrors are the model's errors for which the request is to blame, with their codes.
var clientErrors = map[error]string{
	cleave.ErrInvalidOption: "invalid_value", cleave.ErrInvalidPrompt: "invalid_prompt",
	cleave.ErrTooLong: "context_length_exceeded", cleave.ErrCacheFull: "context_length_exceeded",
	cleave.ErrNoTokenizer: "no_tokenizer", cleave.ErrNoChatTemplate: "no_chat_template", cleave.ErrUnsupported: "unsupported_parameter",
}

func (s *Server) explain(err error) *apiError {
	if known, ok := errors.AsType[*apiError](err); ok {
		return known
	}
	if s.model.Err() != nil {
		return refuse(http.StatusServiceUnavailable, "model_lost", "%v", s.model.Err())
	}
	if errors.Is(err, context.Canceled) {
		return errClientGone
	}
	if errors.Is(err, cleave.ErrBadUpdate) { // whatever else it is too
		return refuse(http.StatusBadRequest, "bad_update", "%v", err)
	}
	for kind, code := range clientErrors {
		if errors.Is(err, kind) {
			return refuse(http.StatusBadRequest, code, "%v", err)
		}
	}
	return refuse(http.StatusInternalServerError, "internal_error", "%v", err)
}
