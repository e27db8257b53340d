#include "server/daemon/certificates.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <arpa/inet.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "core/base/file.h"
#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"
#include "server/store/random_text.h"

namespace tensord::server {
namespace {

constexpr int kLifetimeDays = 3650;

struct FreeOpenSsl {
  void operator()(ASN1_OCTET_STRING* text) const { ASN1_OCTET_STRING_free(text); }
  void operator()(BIO* bio) const { BIO_free(bio); }
  void operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
  void operator()(GENERAL_NAMES* names) const { GENERAL_NAMES_free(names); }
  void operator()(SSL_CTX* context) const { SSL_CTX_free(context); }
  void operator()(STACK_OF(X509) * chain) const { sk_X509_pop_free(chain, X509_free); }
  void operator()(X509_STORE_CTX* context) const { X509_STORE_CTX_free(context); }
  void operator()(X509* certificate) const { X509_free(certificate); }
  void operator()(X509_EXTENSION* extension) const { X509_EXTENSION_free(extension); }
};

template <typename T>
using Ssl = std::unique_ptr<T, FreeOpenSsl>;

using Extensions = std::vector<std::pair<int, std::string>>;

struct ParsedPair {
  Ssl<X509> certificate;
  Ssl<EVP_PKEY> key;
};

// Without this, OpenSSL asks the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return 0; }

template <typename T>
Ssl<T> FromPem(const std::string& pem, T* (*read)(BIO*, T**, pem_password_cb*, void*)) {
  const Ssl<BIO> bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  Ssl<T> parsed(read(bio.get(), nullptr, NoPassword, nullptr));
  ERR_clear_error();
  return parsed;
}

Ssl<STACK_OF(X509)> AllCertificates(const std::string& pem) {
  const Ssl<BIO> bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  Ssl<STACK_OF(X509)> all(sk_X509_new_null());
  while (X509* next = PEM_read_bio_X509(bio.get(), nullptr, NoPassword, nullptr)) {
    sk_X509_push(all.get(), next);
  }
  ERR_clear_error();
  return all;
}

// OpenSSL's security level refuses short keys and weak hashes.
absl::Status CheckStrength(const std::string& chain) {
  const Ssl<STACK_OF(X509)> all = AllCertificates(chain);
  const Ssl<SSL_CTX> context(SSL_CTX_new(TLS_server_method()));
  bool accepted = context != nullptr &&
                  SSL_CTX_use_certificate(context.get(), sk_X509_value(all.get(), 0)) == 1;
  for (int i = 1; accepted && i < sk_X509_num(all.get()); ++i) {
    accepted = SSL_CTX_add1_chain_cert(context.get(), sk_X509_value(all.get(), i)) == 1;
  }
  if (accepted) return {};
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return absl::InvalidArgumentError(
      absl::StrCat("OpenSSL refuses the certificate: ", reason != nullptr ? reason : "no reason"));
}

// Empty if `write` fails.
template <typename Write>
std::string ToPem(const Write& write) {
  const Ssl<BIO> bio(BIO_new(BIO_s_mem()));
  if (bio == nullptr || write(bio.get()) != 1) return "";
  char* data = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(bio.get(), &data));
  return {data, size};
}

absl::StatusOr<ParsedPair> ParsePair(const KeyPair& pair) {
  TD_RETURN_IF_ERROR(CheckCertificate(pair.certificate));
  ParsedPair parsed{FromPem(pair.certificate, PEM_read_bio_X509),
                    FromPem(pair.key, PEM_read_bio_PrivateKey)};
  if (parsed.key == nullptr) {
    return absl::InvalidArgumentError("the key is not in PEM, or needs a password");
  }
  if (X509_check_private_key(parsed.certificate.get(), parsed.key.get()) == 1) return parsed;
  ERR_clear_error();
  return absl::InvalidArgumentError("the key is not the certificate's");
}

bool SetBasicFields(X509* certificate, const std::string& name, EVP_PKEY* key) {
  uint64_t serial = 0;
  // Valid since yesterday, for clients whose clocks are behind.
  return RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof(serial)) == 1 &&
         ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1U) == 1 &&
         X509_set_version(certificate, X509_VERSION_3) == 1 &&
         X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, nullptr) != nullptr &&
         X509_time_adj_ex(X509_getm_notAfter(certificate), kLifetimeDays, 0, nullptr) != nullptr &&
         X509_NAME_add_entry_by_NID(
             X509_get_subject_name(certificate), NID_commonName, MBSTRING_UTF8,
             reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) == 1 &&
         X509_set_pubkey(certificate, key) == 1;
}

bool Sign(X509* certificate, const ParsedPair& issuer, Extensions extensions) {
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  extensions.emplace_back(NID_authority_key_identifier, "keyid");
  if (X509_set_issuer_name(certificate, X509_get_subject_name(issuer.certificate.get())) != 1) {
    return false;
  }
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer.certificate.get(), certificate, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Ssl<X509_EXTENSION> extension(X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    if (extension == nullptr || X509_add_ext(certificate, extension.get(), -1) != 1) return false;
  }
  return X509_sign(certificate, issuer.key.get(), EVP_sha256()) > 0;
}

// With no issuer it signs itself.
absl::StatusOr<KeyPair> Issue(const ParsedPair* issuer, const std::string& name,
                              Extensions extensions) {
  const ParsedPair made{Ssl<X509>(X509_new()), Ssl<EVP_PKEY>(EVP_EC_gen("P-256"))};
  X509* const certificate = made.certificate.get();
  if (certificate != nullptr && made.key != nullptr &&
      SetBasicFields(certificate, name, made.key.get()) &&
      Sign(certificate, issuer != nullptr ? *issuer : made, std::move(extensions))) {
    KeyPair pair{ToPem([&](BIO* out) { return PEM_write_bio_X509(out, certificate); }),
                 ToPem([&](BIO* out) {
                   return PEM_write_bio_PrivateKey(out, made.key.get(), nullptr, nullptr, 0,
                                                   nullptr, nullptr);
                 })};
    if (!pair.certificate.empty() && !pair.key.empty()) return pair;
  }
  return absl::InternalError(
      absl::StrCat("cannot make a certificate: ", ERR_error_string(ERR_get_error(), nullptr)));
}

absl::StatusOr<KeyPair> IssueLeaf(const KeyPair& authority, const std::string& name,
                                  Extensions extensions) {
  TD_ASSIGN_OR_RETURN(const ParsedPair issuer, ParsePair(authority));
  extensions.emplace_back(NID_basic_constraints, "critical,CA:FALSE");
  extensions.emplace_back(NID_key_usage, "critical,digitalSignature");
  return Issue(&issuer, name, std::move(extensions));
}

// Empty for a name of another kind.
std::string HostText(const GENERAL_NAME& name) {
  if (name.type == GEN_DNS) {
    return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(name.d.dNSName)),
            static_cast<size_t>(ASN1_STRING_length(name.d.dNSName))};
  }
  if (name.type != GEN_IPADD) return "";
  const size_t size = ASN1_STRING_length(name.d.iPAddress);
  if (size != sizeof(in_addr) && size != sizeof(in6_addr)) return "";
  char text[INET6_ADDRSTRLEN] = {};
  inet_ntop(size == sizeof(in_addr) ? AF_INET : AF_INET6, ASN1_STRING_get0_data(name.d.iPAddress),
            text, sizeof(text));
  return text;
}

}  // namespace

absl::StatusOr<KeyPair> MakeAuthority() {
  return Issue(nullptr, "tensord CA " + RandomHex(32),
               {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                {NID_key_usage, "critical,keyCertSign"}});
}

absl::StatusOr<KeyPair> MakeServerCertificate(const KeyPair& authority,
                                              const std::vector<std::string>& hosts) {
  const auto append_name = [](std::string* out, const std::string& host) {
    const bool is_address = Ssl<ASN1_OCTET_STRING>(a2i_IPADDRESS(host.c_str())) != nullptr;
    absl::StrAppend(out, is_address ? "IP:" : "DNS:", host);
  };
  return IssueLeaf(authority, "tensord server",
                   {{NID_ext_key_usage, "serverAuth"},
                    {NID_subject_alt_name, absl::StrJoin(hosts, ",", append_name)}});
}

absl::StatusOr<KeyPair> MakeClientCertificate(const KeyPair& authority, const std::string& name) {
  return IssueLeaf(authority, name, {{NID_ext_key_usage, "clientAuth"}});
}

std::vector<std::string> HostsInCertificate(const std::string& certificate) {
  const Ssl<X509> parsed = FromPem(certificate, PEM_read_bio_X509);
  if (parsed == nullptr) return {};
  const Ssl<GENERAL_NAMES> names(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(parsed.get(), NID_subject_alt_name, nullptr, nullptr)));
  std::vector<std::string> hosts;
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    std::string host = HostText(*sk_GENERAL_NAME_value(names.get(), i));
    if (!host.empty()) hosts.push_back(std::move(host));
  }
  return hosts;
}

absl::Status CheckCertificate(const std::string& certificate) {
  if (FromPem(certificate, PEM_read_bio_X509) != nullptr) return {};
  return absl::InvalidArgumentError("the certificate is not in PEM");
}

absl::Status CheckKeyPair(const KeyPair& pair) { return ParsePair(pair).status(); }

bool LeadsTo(const std::string& chain, const std::string& authorities) {
  const Ssl<STACK_OF(X509)> links = AllCertificates(chain);
  const Ssl<STACK_OF(X509)> roots = AllCertificates(authorities);
  const Ssl<X509_STORE_CTX> context(X509_STORE_CTX_new());
  if (context == nullptr || sk_X509_num(links.get()) < 1 ||
      X509_STORE_CTX_init(context.get(), nullptr, sk_X509_value(links.get(), 0), links.get()) !=
          1) {
    return false;
  }
  X509_STORE_CTX_set0_trusted_stack(context.get(), roots.get());
  X509_STORE_CTX_set_flags(context.get(), X509_V_FLAG_NO_CHECK_TIME);
  const bool verified = X509_verify_cert(context.get()) == 1;
  ERR_clear_error();
  return verified;
}

absl::StatusOr<KeyPair> ReadServerPair(const std::string& certificate_path,
                                       const std::string& key_path) {
  KeyPair pair;
  TD_ASSIGN_OR_RETURN(pair.certificate, ReadWholeFile(certificate_path));
  TD_ASSIGN_OR_RETURN(pair.key, ReadWholeFile(key_path));
  absl::Status status = CheckKeyPair(pair);
  if (status.ok()) status = CheckStrength(pair.certificate);
  if (status.ok()) return pair;
  return absl::InvalidArgumentError(absl::StrCat("cannot use ", wire::Quoted(certificate_path),
                                                 " with ", wire::Quoted(key_path), ": ",
                                                 status.message()));
}

}  // namespace tensord::server
