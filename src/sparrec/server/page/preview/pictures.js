// Items' pictures. They are fetched one at a time, so that they never crowd out a shop's own requests.

import { download, query } from "../api.js";

const MOST_PICTURES = 500;
const pictures = new Map();
let queue = Promise.resolve();

// Its address, or "" for none.
export function pictureOf(id) {
  if (!pictures.has(id)) {
    if (pictures.size >= MOST_PICTURES) {
      const [oldest, url] = pictures.entries().next().value;
      url.then(URL.revokeObjectURL);
      pictures.delete(oldest);
    }
    queue = queue
      .then(() => download(`picture?${query({ item_id: id })}`))
      .then((jpeg) => (jpeg.size ? URL.createObjectURL(jpeg) : ""))
      .catch(() => {
        pictures.delete(id); // to be tried again the next time that it is shown
        return "";
      });
    pictures.set(id, queue);
  }
  return pictures.get(id);
}
