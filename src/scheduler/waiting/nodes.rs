//! Storage for waiting tasks, and the linked lists that run through it.

use std::ops::{Index, IndexMut};

use super::Wait;

/// Nodes are allocated in small pages, so that a few long-lived ones do not pin a spike's memory.
const PAGE_SIZE: usize = u16::BITS as usize;
/// This many empty pages are kept for reuse, and any others are freed at once.
const KEPT_PAGE_COUNT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::scheduler) struct NodeId(u32);

impl NodeId {
    /// A sentinel rather than an `Option`, which would make a node 16 bytes larger.
    pub(super) const NONE: Self = Self(u32::MAX);

    #[inline]
    pub(super) fn to_option(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }

    #[inline]
    pub(super) fn as_number(self) -> u64 {
        self.0.into()
    }
}

#[derive(Clone, Copy)]
struct Links {
    previous: NodeId,
    next: NodeId,
}

const UNLINKED: Links = Links { previous: NodeId::NONE, next: NodeId::NONE };

pub(super) struct TaskNode<T> {
    /// `None` in a proxy, which stands for a task with several keys in one key's queue.
    pub(super) task: Option<T>,
    /// One pair for each lane of [`List`].
    links: [Links; 3],
    /// In the queue for workers: the low bits of the index in the buffered queue before which the
    /// task runs. In a proxy: the node of its task.
    tag: u32,
    has_position: bool,
    pub(super) wait: Wait,
}

impl<T> TaskNode<T> {
    const VACANT: Self =
        Self { task: None, links: [UNLINKED; 3], tag: 0, has_position: false, wait: Wait::Keys };

    /// With `None`, the task precedes every task in the buffered queue.
    pub(super) fn set_position(&mut self, buffered_index: Option<u64>) {
        self.tag = buffered_index.unwrap_or(0) as u32;
        self.has_position = buffered_index.is_some();
    }

    pub(super) fn precedes(&self, buffered_index: u64) -> bool {
        !self.has_position || self.tag.wrapping_sub(buffered_index as u32).cast_signed() <= 0
    }
}

struct Page<T> {
    nodes: [TaskNode<T>; PAGE_SIZE],
    /// One bit for each node.
    occupied: u16,
}

pub(super) struct Nodes<T> {
    pages: Vec<Option<Box<Page<T>>>>,
    /// The indices of the pages that have a vacant node, or are not allocated.
    open_pages: Vec<u32>,
    /// The allocated pages that have no node.
    empty_page_count: usize,
    node_count: usize,
}

impl<T> Nodes<T> {
    pub(super) fn new() -> Self {
        Self { pages: Vec::new(), open_pages: Vec::new(), empty_page_count: 0, node_count: 0 }
    }

    #[inline]
    pub(super) fn insert_task(&mut self, task: T) -> NodeId {
        self.insert_node(TaskNode { task: Some(task), ..TaskNode::VACANT })
    }

    pub(super) fn insert_proxy(&mut self, task_node: NodeId) -> NodeId {
        self.insert_node(TaskNode { tag: task_node.0, ..TaskNode::VACANT })
    }

    #[inline]
    fn insert_node(&mut self, node: TaskNode<T>) -> NodeId {
        if self.open_pages.is_empty() {
            assert!(
                self.pages.len() < u32::MAX as usize / PAGE_SIZE,
                "over 2^32 tasks are waiting"
            );
            self.open_pages.push(self.pages.len() as u32);
            self.pages.push(None);
        }
        let page_index = self.open_pages[self.open_pages.len() - 1];
        let page = self.pages[page_index as usize].get_or_insert_with(|| {
            self.empty_page_count += 1;
            Box::new(Page { nodes: [const { TaskNode::VACANT }; PAGE_SIZE], occupied: 0 })
        });
        self.empty_page_count -= usize::from(page.occupied == 0);
        self.node_count += 1;
        let offset = page.occupied.trailing_ones();
        page.occupied |= 1 << offset;
        page.nodes[offset as usize] = node;
        if page.occupied == u16::MAX {
            self.open_pages.pop();
        }
        NodeId(page_index * PAGE_SIZE as u32 + offset)
    }

    /// The node must be in no list.
    #[inline]
    pub(super) fn remove_node(&mut self, id: NodeId) -> Option<T> {
        let page_index = id.0 as usize / PAGE_SIZE;
        let offset = id.0 as usize % PAGE_SIZE;
        let page = self.pages[page_index].as_mut().expect("the node exists");
        if page.occupied == u16::MAX {
            self.open_pages.push(page_index as u32);
        }
        page.occupied &= !(1 << offset);
        let task = page.nodes[offset].task.take();
        self.node_count -= 1;
        if page.occupied == 0 {
            self.release_page(page_index);
        }
        task
    }

    fn release_page(&mut self, page_index: usize) {
        if self.node_count == 0 && self.pages.len() > KEPT_PAGE_COUNT {
            *self = Self::new();
        } else if self.empty_page_count < KEPT_PAGE_COUNT {
            self.empty_page_count += 1;
        } else {
            self.pages[page_index] = None;
        }
    }

    /// The node that holds the task of `id`, which may be a proxy.
    pub(super) fn resolve_proxy(&self, id: NodeId) -> NodeId {
        if self[id].task.is_some() { id } else { NodeId(self[id].tag) }
    }

    #[inline]
    pub(super) fn get_task(&self, id: NodeId) -> &T {
        self[id].task.as_ref().expect("the node is not a proxy")
    }

    #[inline]
    pub(super) fn get_task_mut(&mut self, id: NodeId) -> &mut T {
        self[id].task.as_mut().expect("the node is not a proxy")
    }

    /// The task of a node that may have been removed or reused since `id` was read.
    pub(super) fn find_task(&self, id: NodeId) -> Option<&T> {
        let page = self.pages.get(id.0 as usize / PAGE_SIZE)?.as_ref()?;
        page.nodes[id.0 as usize % PAGE_SIZE].task.as_ref()
    }

    /// The nodes of one page that hold a task. `None` past the last page.
    pub(super) fn iter_page(&self, page_index: usize) -> Option<impl Iterator<Item = NodeId>> {
        let ids =
            (0..PAGE_SIZE).map(move |offset| NodeId((page_index * PAGE_SIZE + offset) as u32));
        (page_index < self.pages.len()).then(|| ids.filter(|&id| self.find_task(id).is_some()))
    }
}

impl<T> Index<NodeId> for Nodes<T> {
    type Output = TaskNode<T>;

    #[inline]
    fn index(&self, id: NodeId) -> &TaskNode<T> {
        let page = self.pages[id.0 as usize / PAGE_SIZE].as_ref().expect("the node exists");
        &page.nodes[id.0 as usize % PAGE_SIZE]
    }
}

impl<T> IndexMut<NodeId> for Nodes<T> {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut TaskNode<T> {
        let page = self.pages[id.0 as usize / PAGE_SIZE].as_mut().expect("the node exists");
        &mut page.nodes[id.0 as usize % PAGE_SIZE]
    }
}

/// A doubly linked list. A node can be in one list of each `LANE` at a time.
#[derive(Clone, Copy)]
pub(super) struct List<const LANE: usize> {
    first: NodeId,
    last: NodeId,
    len: u32,
}

/// The queue that a task waits in.
pub(super) type QueueList = List<0>;
/// The waiting tasks that share a cancel token.
pub(super) type TokenList = List<1>;
/// The tasks that wait for anything but a timer, roughly by age.
pub(super) type AgeList = List<2>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::scheduler) enum End {
    Front,
    Back,
}

impl<const LANE: usize> Default for List<LANE> {
    fn default() -> Self {
        Self { first: NodeId::NONE, last: NodeId::NONE, len: 0 }
    }
}

impl<const LANE: usize> List<LANE> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(super) fn first(&self) -> Option<NodeId> {
        self.first.to_option()
    }

    pub(super) fn last(&self) -> Option<NodeId> {
        self.last.to_option()
    }

    pub(super) fn get_previous<T>(nodes: &Nodes<T>, id: NodeId) -> Option<NodeId> {
        nodes[id].links[LANE].previous.to_option()
    }

    pub(super) fn iter<T>(&self, nodes: &Nodes<T>) -> impl Iterator<Item = NodeId> {
        std::iter::successors(self.first(), |&id| nodes[id].links[LANE].next.to_option())
    }

    #[inline]
    pub(super) fn push<T>(&mut self, nodes: &mut Nodes<T>, id: NodeId, end: End) {
        let neighbours = match end {
            End::Front => Links { previous: NodeId::NONE, next: self.first },
            End::Back => Links { previous: self.last, next: NodeId::NONE },
        };
        self.connect_nodes(nodes, neighbours.previous, id);
        self.connect_nodes(nodes, id, neighbours.next);
        self.len += 1;
    }

    #[inline]
    pub(super) fn remove<T>(&mut self, nodes: &mut Nodes<T>, id: NodeId) {
        let Links { previous, next } = nodes[id].links[LANE];
        self.connect_nodes(nodes, previous, next);
        self.len -= 1;
    }

    #[inline]
    fn connect_nodes<T>(&mut self, nodes: &mut Nodes<T>, previous: NodeId, next: NodeId) {
        match previous.to_option() {
            Some(previous) => nodes[previous].links[LANE].next = next,
            None => self.first = next,
        }
        match next.to_option() {
            Some(next) => nodes[next].links[LANE].previous = previous,
            None => self.last = previous,
        }
    }
}

#[cfg(test)]
#[cfg(not(tickpool_loom))]
mod tests {
    use super::*;

    fn insert_tasks(nodes: &mut Nodes<usize>, page_count: usize) -> Vec<NodeId> {
        Vec::from_fn(page_count * PAGE_SIZE, |number| nodes.insert_task(number))
    }

    fn remove_tasks(nodes: &mut Nodes<usize>, ids: &[NodeId]) {
        for &id in ids {
            assert!(nodes.remove_node(id).is_some());
        }
    }

    fn count_allocated_pages(nodes: &Nodes<usize>) -> usize {
        nodes.pages.iter().flatten().count()
    }

    #[test]
    fn pages_are_filled_and_those_of_a_frame_are_reused() {
        let mut nodes = Nodes::new();
        for _ in 0..3 {
            let ids = insert_tasks(&mut nodes, KEPT_PAGE_COUNT);
            remove_tasks(&mut nodes, &ids);
            assert_eq!(count_allocated_pages(&nodes), KEPT_PAGE_COUNT);
        }
    }

    #[test]
    fn the_pages_of_a_spike_are_freed_although_one_node_stays() {
        let mut nodes = Nodes::new();
        let ids = insert_tasks(&mut nodes, 3 * KEPT_PAGE_COUNT);
        remove_tasks(&mut nodes, &ids[1..]);
        assert_eq!(count_allocated_pages(&nodes), KEPT_PAGE_COUNT + 1);
        remove_tasks(&mut nodes, &ids[..1]);
        assert_eq!(nodes.pages.capacity(), 0);
    }

    #[test]
    fn the_pages_and_a_list_give_each_task_once() {
        let mut nodes = Nodes::new();
        let ids = insert_tasks(&mut nodes, 3);
        remove_tasks(&mut nodes, &ids[..5]);
        let pages = (0..).map_while(|page_index| nodes.iter_page(page_index));
        assert_eq!(Vec::from_iter(pages.flatten()), ids[5..]);

        let mut list = QueueList::default();
        list.push(&mut nodes, ids[6], End::Back);
        list.push(&mut nodes, ids[5], End::Front);
        list.push(&mut nodes, ids[7], End::Back);
        assert_eq!(Vec::from_iter(list.iter(&nodes)), ids[5..8]);
    }
}
