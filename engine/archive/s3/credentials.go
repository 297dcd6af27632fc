package s3

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tlogfs/tlogfs/engine/archive/store"
)

// The keys are read again this often, so that a running node notices new ones. Those that come with an expiry
// are from a program or a service, which is asked less often.
const (
	rereadAfter         = time.Second
	rereadExpiringAfter = time.Minute
)

var errNoCredentials = fmt.Errorf("%w: no usable credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "+
	"or for the profile in the AWS credentials and config files", store.ErrDenied)

func newCredentials(c Config) *credentials.Credentials {
	if c.InstanceCredentials {
		return credentials.NewIAM("")
	}
	return credentials.New(&localKeys{roles: newRoles(c)})
}

// localKeys provides the keys from the environment or from a profile. It fails when it finds none, where the library's
// chain would fall back to anonymous access. The library calls its methods under a lock.
type localKeys struct {
	roles     *roles
	goodUntil time.Time
}

// RetrieveWithCredContext implements [credentials.Provider].
func (k *localKeys) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	keys, err := new(credentials.EnvAWS).RetrieveWithCredContext(cc)
	if keys.AccessKeyID == "" && keys.SecretAccessKey == "" {
		keys, err = k.roles.keysFor(cc, cmp.Or(os.Getenv("AWS_PROFILE"), "default"), 0)
	}
	if err != nil || keys.SignerType.IsAnonymous() {
		return credentials.Value{}, cmp.Or(err, errNoCredentials)
	}
	keep := rereadAfter
	if !keys.Expiration.IsZero() {
		keep = min(rereadExpiringAfter, time.Until(keys.Expiration)/2)
	}
	k.goodUntil = time.Now().Add(keep)
	return keys, nil
}

// Retrieve implements [credentials.Provider].
func (k *localKeys) Retrieve() (credentials.Value, error) { return k.RetrieveWithCredContext(nil) }

// IsExpired implements [credentials.Provider].
func (k *localKeys) IsExpired() bool { return time.Now().After(k.goodUntil) }

// ownKeys returns the keys that a profile has without assuming a role. It hides the library's error, because a
// parser's message may quote a key.
func ownKeys(cc *credentials.CredContext, profile string) (credentials.Value, error) {
	keys, err := (&credentials.FileAWSCredentials{Profile: profile}).RetrieveWithCredContext(cc)
	if err != nil || keys.AccessKeyID == "" {
		return credentials.Value{}, errNoCredentials
	}
	return keys, nil
}
