//! Words that services use for routes beside a lookup: `/users/me` is in no table.

/// Compared loosely, so `sign-up` also covers `signup` and `Sign_Up`.
const WORDS: &str = "
    about account accounts actions activate active activity add admin all api api-docs archive
    assets auth authenticate autocomplete availability available batch blog bulk callback
    change-password check config confirm contact count create current dashboard debug default
    delete docs download edit events exists explore export faq favicon favicon.ico featured feed
    filter find first forgot-password graphql head health health-check healthz help history home
    import index index.html info invitations invite invites last latest list live livez log-in
    log-out lookup manage me meta metadata metrics mine my new notifications null oauth online
    openapi openapi.json options password password-reset pending ping popular preferences pricing
    privacy profile public query random ready readyz recent redoc refresh register reset
    reset-password robots.txt rss schema search self session sessions settings sign-in sign-out
    sign-up sitemap.xml static statistics stats status stream suggest suggestions summary swagger
    swagger-ui sync terms token top trending update upload user users validate verify version
    webhook webhooks whoami ws
";

pub(super) fn words<'a>() -> impl Iterator<Item = &'a str> {
    WORDS.split_whitespace()
}
