package main

import (
	"context"
	"errors"
	"time"

	"github.com/tlogfs/tlogfs/engine/client"
)

type revokeCommand struct {
	Holders []string `arg:"" optional:"" name:"name" help:"The hosts or clients whose certificates are withdrawn. One that is issued afterwards works."`
	List    bool     `help:"List the revocations instead."`
	JSON    bool     `help:"With --list: print a JSON array."`
	remote
}

func (c *revokeCommand) Validate() error {
	if c.List == (len(c.Holders) > 0) {
		return errors.New("give either some names or --list")
	}
	return nil
}

func (c *revokeCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(node *client.Client) (failures error) {
		if c.List {
			return c.list(ctx, node)
		}
		for _, name := range c.Holders {
			failures = errors.Join(failures, about(name, node.Revoke(ctx, name)))
		}
		return failures
	})
}

func (c *revokeCommand) list(ctx context.Context, node *client.Client) error {
	revocations, err := node.Revocations(ctx)
	if err != nil {
		return err
	}
	if c.JSON {
		objects := make([]map[string]any, len(revocations))
		for i, r := range revocations {
			objects[i] = map[string]any{"name": r.Name, "until": r.Until.AsTime()}
		}
		return printJSON(objects)
	}
	rows := newTable("NAME", "ISSUED UNTIL")
	for _, r := range revocations {
		rows.row(r.Name, r.Until.AsTime().Format(time.RFC3339))
	}
	return rows.Flush()
}
