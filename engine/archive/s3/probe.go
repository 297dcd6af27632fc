package s3

import (
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"net/http"
	"path"

	"github.com/minio/minio-go/v7"

	"github.com/tlogfs/tlogfs/engine/archive/store"
)

// Probe implements [store.Store]. It sends an object with a wrong checksum. A refusal for that reason proves
// both that writing is allowed and that the server verifies checksums. It also leaves no object behind, even
// in a bucket that forbids deletion.
func (s *Store) Probe(ctx context.Context, dir string) error {
	key := path.Join(dir, store.TempName())
	if err := s.tryUpload(ctx, key, s.uploads); err != nil {
		return s.diagnose(ctx, key, err)
	}
	// Read permission is checked too, because an archive must be readable.
	body, _, err := s.Get(ctx, key, 0, 1)
	switch {
	case err == nil:
		return errors.Join(errors.New("the server kept an object that it refused"), body.Close())
	case errors.Is(err, store.ErrDenied):
		return fmt.Errorf("reading, which needs s3:GetObject and s3:ListBucket: %w", err)
	case !errors.Is(err, store.ErrNoObject):
		return fmt.Errorf("reading: %w", err)
	}
	return nil
}

// tryUpload returns nil if the server objects to nothing but the wrong checksum.
func (s *Store) tryUpload(ctx context.Context, key string, how Uploads) error {
	err := s.put(ctx, key, []byte("probe"), md5.Sum(nil), how)
	if err == nil {
		return errors.Join(fmt.Errorf("%w: the server does not check Content-MD5, so uploads cannot be verified", store.ErrUnsuitable), s.Remove(ctx, key))
	}
	if minio.ToErrorResponse(err).Code == "BadDigest" {
		return nil
	}
	return err
}

// diagnose finds why an upload was refused by trying it in other ways, because the server's answer does not say.
func (s *Store) diagnose(ctx context.Context, key string, refusal error) error {
	switch answer := minio.ToErrorResponse(refusal); {
	case answer.StatusCode == http.StatusNotImplemented:
		unconditional := s.uploads
		unconditional.Unconditional = true
		if !s.uploads.Unconditional && s.tryUpload(ctx, key, unconditional) == nil {
			return fmt.Errorf("%w: the server does not support If-None-Match; add conditional-writes=false to the root", store.ErrUnsuitable)
		}
		if s.uploads.Encryption != "" {
			return fmt.Errorf("%w; does it support encryption=%s?", s.translate(refusal), s.uploads.Encryption)
		}
	case answer.Code == minio.AccessDenied:
		for _, method := range []string{EncryptAES256, EncryptKMS} {
			encrypted := Uploads{Unconditional: s.uploads.Unconditional, Encryption: method}
			if method != s.uploads.Encryption && s.tryUpload(ctx, key, encrypted) == nil {
				return fmt.Errorf("%w: the bucket accepts only encrypted uploads; add encryption=%s to the root", store.ErrUnsuitable, method)
			}
		}
		return fmt.Errorf("%w; writing needs s3:PutObject, and the option kms-key if the policy demands one key", s.translate(refusal))
	}
	return s.translate(refusal)
}
