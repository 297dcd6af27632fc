package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/tlogfs/tlogfs/engine"
)

type recoverCommand struct {
	Data           string   `arg:"" help:"The data directory of a stopped node that has survived."`
	From           []string `placeholder:"DIR" sep:"none" help:"The data directory of another survivor, to take what the first lacks; repeatable."`
	AcceptDataLoss bool     `help:"Go ahead. Without it, only say what would be done."`
}

func (c *recoverCommand) Help() string {
	return "Turns a surviving node into a new cluster of one, which other nodes can then join with empty data directories. " +
		"If its state.db or journal is missing, stale or damaged, all that the segments hold is rebuilt, and the old files are kept in aside/. " +
		"Logs that had other replicas are closed, as their last records may have been only on the nodes that are lost. The old cluster's nodes can never rejoin."
}

func (c *recoverCommand) Run(ctx context.Context) error {
	findings, err := engine.Recover(ctx, c.Data, c.From, c.AcceptDataLoss)
	printFindings(findings)
	if err != nil {
		return err
	}
	if !c.AcceptDataLoss {
		return errors.New("nothing was changed; give --accept-data-loss to go ahead")
	}
	fmt.Println("recovered: unmount any mount of the old cluster, and start the node without --peers or --join")
	return nil
}
