package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/tlogfs/tlogfs/engine"
)

type verifyCommand struct {
	Data string `arg:"" help:"The data directory."`
}

func (c *verifyCommand) Run(ctx context.Context) error {
	report, err := engine.Verify(ctx, c.Data)
	if err != nil {
		return err
	}
	printFindings(report.Findings)
	fmt.Printf("checked %s, %s\n", english.Plural(report.Logs, "log", ""), humanize.IBytes(report.Bytes))
	if len(report.Findings) > 0 {
		return fmt.Errorf("found %s; a node in a cluster repairs damage from its peers when it runs", english.Plural(len(report.Findings), "problem", ""))
	}
	return nil
}

func printFindings(findings []engine.Finding) {
	for _, finding := range findings {
		fmt.Printf("%q: %s\n", finding.Path, escapeUnprintable(finding.Text))
	}
}
