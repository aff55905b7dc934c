package main

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/cleave/cleave/internal/server"
)

const apiKeyVariable = "CLEAVE_API_KEY"

func newServeCommand() *cobra.Command {
	var model modelFlags
	options := server.Options{DrainTimeout: 30 * time.Second}
	command := &cobra.Command{
		Use:   "serve",
		Short: "Serve a model with OpenAI's HTTP API",
		Example: `  cleave serve --port 8000
  curl 127.0.0.1:8000/v1/chat/completions -d '{"messages": [{"role": "user", "content": "Hello"}]}'`,
		Args: cobra.NoArgs,
	}
	model.add(command)
	model.addSpeculation(command, "auto")
	model.addChatTemplate(command)
	flags := command.Flags()
	host := flags.String("host", "127.0.0.1", "`address` to listen on")
	port := flags.Int("port", 8000, "port to listen on; 0 takes a free one")
	flags.StringVar(&options.APIKey, "api-key", "", "require this bearer `token` (default $"+apiKeyVariable+")")
	flags.StringVar(&options.Name, "served-model-name", "", "the model's `name` in responses (default that of --model)")
	flags.Int64Var(&options.MaxBodyBytes, "max-body-bytes", 4<<20, "largest request body; a larger one gets 413")
	flags.IntVar(&options.MaxQueue, "max-queue", 256, "most completions running or waiting; more get 429")
	flags.StringVar(&options.UpdateDir, "update-dir", "", "turn on the routes that load weights and adapters, from below this `folder`")
	flags.Var((*seconds)(&options.DrainTimeout), "drain-timeout", "how long open requests may go on after SIGTERM")

	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := requirePositive(command, "max-body-bytes", "max-queue"); err != nil {
			return err
		}
		switch {
		case *port < 0 || *port > math.MaxUint16:
			return usagef("--port %d: want 0 to %d", *port, math.MaxUint16)
		case *host == "": // which would mean every interface
			return usagef("--host is empty")
		case flags.Changed("api-key") && options.APIKey == "":
			return usagef("--api-key is empty")
		}
		if info, err := os.Stat(options.UpdateDir); flags.Changed("update-dir") && (err != nil || !info.IsDir()) {
			return usagef("--update-dir %q is not a folder", options.UpdateDir)
		}
		options.Name, options.APIKey = cmp.Or(options.Name, model.name), cmp.Or(options.APIKey, os.Getenv(apiKeyVariable))
		return serve(command, &model, net.JoinHostPort(*host, strconv.Itoa(*port)), options)
	}
	return command
}

func serve(command *cobra.Command, flags *modelFlags, address string, options server.Options) error {
	if launchedRank() != 0 {
		_, err := flags.open(command)
		return err
	}
	listener, err := net.Listen("tcp", address) // a port that is taken should not cost a load
	if err != nil {
		return err
	}
	defer listener.Close()
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() && options.APIKey == "" {
		warnf("anyone who can reach %s may use the model; see --api-key", listener.Addr())
	}
	model, err := flags.open(command)
	if err != nil {
		return err
	}
	defer model.Close()
	fmt.Fprintf(os.Stderr, "cleave: serving %s at http://%s\n", options.Name, listener.Addr())
	return server.New(model, options).Serve(command.Context(), listener)
}
