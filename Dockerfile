# A server without a model. docs/deployment.md says how to run it.
FROM python:3.11-slim

ARG PIP_EXTRA_INDEX_URL
ARG EXTRAS=serve
RUN --mount=type=bind,target=/source \
    PIP_NO_CACHE_DIR=1 bash /source/scripts/install-torch python && \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]"

RUN useradd --uid 10001 sparrec && install --directory --owner sparrec /data
USER 10001
WORKDIR /data
VOLUME /data
# The user has no home, so pretrained models and their vectors are kept in the volume.
ENV OMP_NUM_THREADS=1 XDG_CACHE_HOME=/data/cache HF_HOME=/data/cache/huggingface
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]

# On this address it refuses to start without SPARREC_API_KEY.
ENTRYPOINT ["sparrec", "serve", "--host", "0.0.0.0"]
CMD ["/models/model.sparrec"]
