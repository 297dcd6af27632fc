package client

import (
	"context"

	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tlogfs/tlogfs/engine/api/pb"
)

// Revocation withdraws the certificates that were issued under a name until some time.
type Revocation = pb.ListRevocationsResponse_Revocation

// Revoke withdraws the host and client certificates that have been issued under a name, in any letter case.
// Their connections end within 5 seconds. Only the operator and root may revoke.
func (c *Client) Revoke(ctx context.Context, name string) error {
	_, err := ask(ctx, c, pb.TlogfsClient.Revoke, &pb.RevokeRequest{Name: pb.Escape(name), Now: timestamppb.Now()})
	return err
}

// Revocations lists the latest revocation of each name, in order of name.
func (c *Client) Revocations(ctx context.Context) ([]*Revocation, error) {
	response, err := ask(ctx, c, pb.TlogfsClient.ListRevocations, &emptypb.Empty{})
	return response.GetRevocations(), err
}
