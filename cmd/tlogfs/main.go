// Command tlogfs runs and operates a replicated log service that is used as a directory.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

type commands struct {
	Serve   serveCommand   `cmd:"" help:"Run a node, alone or in a cluster."`
	Dev     devCommand     `cmd:"" help:"Run a cluster on this machine, to try things out."`
	Certs   certsCommand   `cmd:"" help:"Make a certificate authority and certificates."`
	Verify  verifyCommand  `cmd:"" help:"Check every record in a stopped node's data directory."`
	Recover recoverCommand `cmd:"" help:"Bring back what survives after a majority is lost for good."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	parsed := kong.Parse(&commands{},
		kong.Name("tlogfs"), kong.Description("A replicated log service that is used as a directory."),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.ConfigureHelp(kong.HelpOptions{Compact: true}))
	if err := parsed.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "tlogfs:", err)
		os.Exit(1)
	}
}
