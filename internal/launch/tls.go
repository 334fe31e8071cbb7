package launch

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// A CA is a private certificate authority, whose files are in one folder.
type CA struct {
	File string // its certificate
	Pool *x509.CertPool
	own  tls.Certificate
}

// NewCA writes NAME.crt in dir.
func NewCA(dir, name string) (ca *CA, err error) {
	ca = &CA{File: filepath.Join(dir, name+".crt"), Pool: x509.NewCertPool()}
	if ca.own, err = ca.sign(name, &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}); err == nil {
		ca.Pool.AddCert(ca.own.Leaf)
	}
	return ca, err
}

// Issue writes NAME.crt and NAME.key beside the CA's own, for a client or for a server on 127.0.0.1.
func (ca *CA) Issue(name string) (tls.Certificate, error) {
	return ca.sign(name, &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{name + ".test"}})
}

func (ca *CA) sign(name string, c *x509.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	c.Subject, c.NotBefore, c.NotAfter = pkix.Name{CommonName: name}, time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent := ca.own
	if c.IsCA {
		parent = tls.Certificate{Leaf: c, PrivateKey: key}
	}
	signed, err1 := x509.CreateCertificate(rand.Reader, c, parent.Leaf, key.Public(), parent.PrivateKey)
	secret, err2 := x509.MarshalPKCS8PrivateKey(key)
	path := filepath.Join(filepath.Dir(ca.File), name)
	err = errors.Join(err1, err2,
		os.WriteFile(path+".crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o600),
		os.WriteFile(path+".key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}), 0o600))
	pair, errLoad := tls.LoadX509KeyPair(path+".crt", path+".key")
	return pair, errors.Join(err, errLoad)
}
